"""A bounded store of plans."""

from collections.abc import Hashable
from typing import TypeVar

Plan = TypeVar("Plan")


class PlanCache(dict[Hashable, Plan]):
    """Plans by input shape. Looking one up is a plain `get`, and the oldest make room."""

    LIMIT = 64

    def add(self, key: Hashable, plan: Plan) -> Plan:
        for old in list(self)[: -self.LIMIT + 1]:
            self.pop(old, None)
        self[key] = plan
        return plan

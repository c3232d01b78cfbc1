"""A model in a notebook: a tree of layers that folds."""

from typing import TYPE_CHECKING

from cycnn.display import html_text

if TYPE_CHECKING:
    from cycnn.nn.module import Module


def outline(module: "Module", name: str = "", outer: tuple["Module", ...] = ()) -> str:
    """HTML with a line for each layer. Only the top level is unfolded."""
    path = (*outer, module)
    children = [
        outline(child, child_name, path)
        for child_name, child in module.named_children()
        if not any(child is above for above in path)  # a child may know its parent
    ]
    title = f"{type(module).__name__}({module.settings()})".removesuffix("()")
    line = (
        f"{html_text(name and f'{name}: ')}{html_text(title)} "
        f'<span style="opacity:0.65">{_weights(module)}</span>'
    )
    if not children:
        return f'<div style="font-family:monospace">{line}</div>'
    return (
        f'<details style="font-family:monospace"{"" if outer else " open"}>'
        f'<summary style="cursor:pointer">{line}</summary>'
        f'<div style="margin-left:1.5em">{"".join(children)}</div></details>'
    )


def _weights(module: "Module") -> str:
    weights = [parameter for parameter in module.parameters() if not parameter.buffer]
    count, frozen = sum(p.size for p in weights), sum(p.size for p in weights if p.frozen)
    note = ", frozen" if frozen == count else f", {frozen:,} frozen" if frozen else ""
    return f"{count:,} parameters{note}" if count else ""

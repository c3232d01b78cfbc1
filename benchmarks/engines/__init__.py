"""One module a library, at its fastest fair setting. Only worker processes import them.

Each public function prepares one piece of work, and returns the call to be timed. A module
whose outputs only its library could unpickle has `export`, which converts them, untimed.
"""

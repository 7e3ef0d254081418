from typing import Any

# Only flashbald.ops uses the extension; csrc/bindings.cpp lists what it holds.
def __getattr__(name: str) -> Any: ...

import pytest

pytest.register_assert_rewrite("command", "programs", "served")

from saving import save  # noqa: E402, F401
from served import serve  # noqa: E402, F401

import pytest

pytest.register_assert_rewrite("command", "programs", "served")

from served import serve  # noqa: E402, F401

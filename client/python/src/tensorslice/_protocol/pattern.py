"""The patterns of a listing, which are those of the command's `ls`."""

import fnmatch
import re

# A set in brackets, or any one character.
_TOKEN = re.compile(r"\[[!^]?+\]?+(?:\[:[a-z]+:\]|[^]])*\]|.", re.DOTALL)
_CLASSES = {"digit": "0-9", "xdigit": "0-9A-Fa-f", "upper": "A-Z", "lower": "a-z"}
_CLASSES |= {"alpha": "A-Za-z", "alnum": "0-9A-Za-z", "space": " \t-\r", "blank": " \t"}


def _for_fnmatch(token: str) -> str:
    """Python's sets lack the `^` and the classes of C's."""
    token = re.sub(r"^\[\^", "[!", token)
    return re.sub(r"(?<!^)\[:([a-z]+):\]", lambda found: _CLASSES.get(found[1], found[0]), token)


class Pattern:
    """Matches the names that start with its text, and those that it describes as a glob, in which
    "*" also matches "/". A glob that matches a folder matches all within."""

    def __init__(self, text: str) -> None:
        self._text = text = re.sub(r"^(\./)*(\.\Z)?", "", text)
        self.prefix = re.split(r"[*?[]", text, maxsplit=1)[0]  # Every match starts with this.
        self.is_glob = self.prefix != text
        self._tokens = list(map(_for_fnmatch, _TOKEN.findall(text + "*" * text.endswith("/"))))
        self._glob = "".join(self._tokens)

    def entry_for(self, name: str) -> str | None:
        """The highest folder that matches and holds the name, or else the name if that matches."""
        for slash in re.finditer("/", name):
            if self._matches(name[: slash.start()]):
                return name[: slash.end()]
        return name if self._matches(name) else None

    def concerns(self, problem: str) -> bool:
        """Whether a name that cannot be served matches or, if it is a folder, may hide a match."""
        if self.entry_for(problem):
            return True
        starts = ("".join(self._tokens[: count + 1]) for count in range(len(self._tokens)))
        return problem.endswith("/") and (
            self._text.startswith(problem)
            or any(fnmatch.fnmatchcase(problem, start) for start in starts)
        )

    def _matches(self, name: str) -> bool:
        return name.startswith(self._text) or fnmatch.fnmatchcase(name, self._glob)

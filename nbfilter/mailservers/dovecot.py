"""Dovecot's settings, as `doveconf` prints them."""

from nbfilter.mailservers.programs import output_of


class DovecotSettings:
    def __init__(self, file: str | None = None) -> None:
        self.text = output_of("doveconf", *(["-c", file] if file else []), "-n")
        self.values: dict[tuple[str, ...], str] = {}
        """By the headings of the blocks around a setting, and then its name."""
        blocks: list[str] = []
        for line in map(str.strip, self.text.splitlines()):
            if line.endswith("{") and " = " not in line:
                blocks.append(line[:-1].strip().replace('"', ""))
            elif line == "}":
                blocks.pop()
            elif not line.startswith("#") and "=" in line:
                name, _, value = line.partition("=")
                self.values[(*blocks, name.strip())] = value.strip().strip('"').replace("\\\\", "\\")

    def plugin(self, name: str) -> str:
        return self.values.get(("plugin", name), "")

    @property
    def inbox_prefix(self) -> str:
        inboxes = [path[0] for path, value in self.values.items() if path[1:] == ("inbox",) and value == "yes"]
        return next((self.values.get((namespace, "prefix"), "") for namespace in inboxes), "")

    @property
    def special_uses(self) -> dict[str, list[str]]:
        """The flags, in lower case, of each folder that has any. Its name is without the namespace's prefix."""
        return {
            path[-2].removeprefix("mailbox "): value.lower().split()
            for path, value in self.values.items()
            if len(path) > 1 and path[-1] == "special_use"
        }

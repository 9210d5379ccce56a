"""YAML that every target's reader takes as it was meant."""

from typing import Any

from composer.generated import NOTICE


def yaml_text(*documents: Any, about: str = "") -> str:
    import yaml

    class Dumper(yaml.CSafeDumper if yaml.__with_libyaml__ else yaml.SafeDumper):  # type: ignore[misc]
        def ignore_aliases(self, data: Any) -> bool:
            return True

        def represent_str(self, text: str) -> yaml.ScalarNode:
            # Go's readers take more for numbers and booleans than PyYAML does, such as 1e3, 0o7 and y.
            doubtful = text[:1] in "0123456789+-." or len(text) == 1
            node: yaml.ScalarNode = self.represent_scalar(
                "tag:yaml.org,2002:str", text, style="|" if "\n" in text else '"' if doubtful else None
            )
            return node

    Dumper.add_representer(str, Dumper.represent_str)
    comments = "".join(f"# {line}".rstrip() + "\n" for line in (NOTICE, *about.splitlines()))
    return comments + yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, width=1000, allow_unicode=True)

"""A checked solution: what every later step (wrappers, images, targets) starts from."""

from dataclasses import dataclass, field
from pathlib import Path

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.engine.step.loading import Entry
from composer.check.hub import HubFiles
from composer.folders import KEYED_REQUIREMENTS, RUNTIME_REQUIREMENTS, home_of
from composer.spec.keys import KubernetesKeys, PodKeys


@dataclass(frozen=True)
class Part:
    """What goes into one component, beside its node in the blueprint."""

    name: str
    entry: Entry | None = None  # of a brick
    sources: dict[str, Path] = field(default_factory=dict)  # by path under the component's `app/` folder
    requirements: tuple[str, ...] = ()  # lines of a requirements file; local paths are absolute
    python: str = ""  # such as "3.12"; empty is the host's
    active: str = ""  # an environment that has the requirements already, which a local run uses
    base_image: str = ""
    system_packages: tuple[str, ...] = ()
    bake_files: bool = False
    models: dict[str, HubFiles] = field(default_factory=dict)  # by option; they always go into the image
    finishes: bool = False  # a brick that has work to do when its inputs have ended
    has_keyed_state: bool = False

    @property
    def runtime_requirements(self) -> tuple[str, ...]:
        return RUNTIME_REQUIREMENTS + (KEYED_REQUIREMENTS if self.has_keyed_state else ())


def joint_part(parts: list[Part]) -> Part:
    """What the environment and the image of a group need. It has the name of the first."""
    if len(parts) == 1:
        return parts[0]
    bricks = [part for part in parts if part.entry and part.requirements]
    return Part(
        parts[0].name,
        entry=bricks[0].entry if bricks else None,
        requirements=tuple(dict.fromkeys(line for part in parts for line in part.requirements)),
        python=max(part.python for part in parts),
        active=max(part.active for part in parts),
        base_image=max(part.base_image for part in parts),
        system_packages=tuple(dict.fromkeys(name for part in parts for name in part.system_packages)),
        has_keyed_state=any(part.has_keyed_state for part in parts),
    )


@dataclass(frozen=True)
class Plan:
    file: Path  # absolute
    blueprint: Blueprint
    parts: dict[str, Part]
    notices: tuple[str, ...] = ()  # one line each, for the user
    unbuildable: str = ""  # why it cannot run as containers
    has_profiles: bool = False
    kubernetes: KubernetesKeys = field(default_factory=KubernetesKeys)
    pods: dict[str, PodKeys] = field(default_factory=dict)  # by component

    @property
    def name(self) -> str:
        return self.blueprint.name

    @property
    def root(self) -> Path:
        return self.file.parent

    def part_of(self, lead: str) -> Part:
        return joint_part([self.parts[node.name] for node in self.blueprint.group(lead)])

    @property
    def names_models(self) -> bool:
        return any(part.models for part in self.parts.values())

    @property
    def home(self) -> Path:
        """Composer's private folder for this solution: state, keys and staged files."""
        return home_of(self.file)

"""`compose cache`: what builds have kept, which can be made again, and a solution's results, which were paid for."""

from contextlib import closing
from datetime import datetime
from pathlib import Path

from broker_runtime.engine.cache.store import FILE, Holding, Store
from broker_runtime.system.wording import aligned, quoted, suggestion
from composer.build.images import cache
from composer.build.images.progress import size_text
from composer.errors import UsageError
from composer.folders import cache_folder, results_folder
from composer.spec.frontends import state_named_in


def show_builds() -> str:
    found = cache.sizes()
    rows = [f"{kind:<14}{size_text(size):>10}" for kind, size in {**found, "total": sum(found.values())}.items()]
    return "\n".join([str(cache_folder()), *rows])


def prune_builds(days: float) -> str:
    return f"Freed {size_text(cache.prune(days))}."


def show_results(file: Path) -> str:
    if not (holdings := _holdings(file)):
        return f'{file} has no kept results. A brick with "cache": true keeps those of its runs, but for trials.'
    rows, latest = [["component", "edition", "results", "size", "last run"]], None
    for component, results, size, used in holdings:
        edition, latest = "earlier" if component == latest else "latest", component
        rows.append([component, edition, f"{results:,}", size_text(size), f"{datetime.fromtimestamp(used):%F %R}"])
    return "\n".join([str(_folder(file)), *aligned(rows, numbers={2, 3})])


def prune_results(file: Path, days: float, component: str | None) -> str:
    known = list(dict.fromkeys(holding.component for holding in _holdings(file)))
    if component and component not in known:
        raise UsageError(f"{quoted(component)} has no kept results.{suggestion(component, known, 'These have:')}")
    if not known:
        return show_results(file)
    with closing(Store(_folder(file))) as store:
        removed = store.prune(days, component)
    return f"Removed {removed:,} result{'s' * (removed != 1)}."


def _holdings(file: Path) -> list[Holding]:
    if not (_folder(file) / FILE).exists():
        return []
    with closing(Store(_folder(file))) as store:
        return store.holdings()


def _folder(file: Path) -> Path:
    if not file.is_file():
        raise UsageError(f"There is no solution file {file}.")
    return results_folder(file, state_named_in(file))

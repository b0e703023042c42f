"""Which results are comparable, and what to call them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cgl_ext.data.protocol import UNSTATED

Entry = dict[str, Any]  # This is one element of "results" in result.json.

_MEASURES = {"plain": "plain accuracy", "f1": "F1", "auc": "AUC"}
_IN_TITLE = ("scenario", "edges", "split", "accuracy")


def grouped[Item](items: Iterable[Item], key: Callable[[Item], str]) -> dict[str, list[Item]]:
    """The items by key, in order of first appearance."""
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def spelled(value: Any) -> str:
    """A setting's value as the command line takes it."""
    if isinstance(value, float):
        return f"{value:.12g}"
    if value is None or isinstance(value, int | list | tuple | dict):
        return json.dumps(value, separators=(",", ":"))
    return str(value)


def assignments(values: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    """`name=value` for each of `names` that `values` has."""
    return [f"{name}={spelled(values[name])}" for name in names if name in values]


def varying(mappings: Iterable[Mapping[str, Any]]) -> dict[str, list[str]]:
    """The keys that have several values among `mappings`, with those values."""
    seen: dict[str, dict[str, None]] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            seen.setdefault(name, {})[spelled(value)] = None
    return {name: list(values) for name, values in seen.items() if len(values) > 1}


def setting_title(entry: Entry, *, edges: bool = True) -> str:
    """Such as "class scenario, evolving edges"."""
    protocol = entry["protocol"]
    names = ("scenario", "edges") if edges else ("scenario",)
    parts = [f"{protocol[name]} {name}" for name in names if name in protocol]
    parts += ["given split"] * (protocol.get("split") == "given")
    return ", ".join(filter(None, [*parts, _MEASURES.get(protocol.get("accuracy"))]))


def measure_name(entry: Entry) -> str:
    """What the entry's matrices hold."""
    return _MEASURES.get(entry["protocol"].get("accuracy"), "accuracy")


def _conditions(entry: Entry) -> dict[str, Any]:
    digests = {name: entry[name] for name in ("fingerprint", "annotations") if name in entry}
    return UNSTATED | entry["protocol"] | digests


def by_protocol(entries: Sequence[Entry], *, edges: bool = True) -> dict[str, list[Entry]]:
    """The entries that share a data set and a protocol (`edges=False`: but for its edges)."""

    def stream(entry: Entry) -> str:
        return f"{entry['data']} {entry['protocol'].get('scenario')}"

    differing = {
        key: [name for name in varying(map(_conditions, peers)) if name not in _IN_TITLE]
        for key, peers in grouped(entries, stream).items()
    }

    def title(entry: Entry) -> str:
        rest = assignments(_conditions(entry), differing[stream(entry)])
        return ", ".join(filter(None, [entry["data"], setting_title(entry, edges=edges), *rest]))

    return grouped(entries, title)


def distinctions(entries: Sequence[Entry], *, chosen: bool = True) -> list[str]:
    """For each entry of one protocol, the settings that set it apart or that a sweep chose."""
    trainings = list(varying(map(_unswept_training, entries)))
    namesakes = grouped(entries, lambda entry: entry["strategy"])
    texts = []
    for entry in entries:
        values = [other["training"] | other["settings"] for other in namesakes[entry["strategy"]]]
        names = [*trainings, *varying(values), *(entry["chosen"] if chosen else ())]
        own = entry["training"] | entry["settings"]
        texts.append(" ".join(assignments(own, dict.fromkeys(names))))
    twins = grouped(range(len(entries)), lambda at: f"{entries[at]['strategy']} {texts[at]}")
    for places in twins.values():
        for at in places if len(places) > 1 else ():
            texts[at] = f"{texts[at]} ({entries[at].get('folder', at + 1)})".strip()
    return texts


def _unswept_training(entry: Entry) -> dict[str, Any]:
    # Release 0.1 trained without dropout or early stopping, and its results do not mention them.
    unstated = {"dropout": 0.0, "patience": None} if "backbone" in entry["training"] else {}
    training = unstated | entry["training"]
    return {name: value for name, value in training.items() if name not in entry["chosen"]}


def protocol_warnings(entries: Sequence[Entry]) -> list[str]:
    """A sentence for each way in which the entries were not measured alike."""
    groups = grouped(entries, lambda entry: entry["data"])
    warnings = []
    for data, group in groups.items():
        differing = varying(_conditions(entry) | _unswept_training(entry) for entry in group)
        if differing:
            warnings.append(_warning(f"The runs on {data}", differing))
    across = varying(map(_conditions, entries))
    across = {name: values for name, values in across.items() if name in _IN_TITLE}
    if across and not warnings:
        warnings.append(_warning("The data sets", across))
    return warnings


def _warning(subject: str, differing: Mapping[str, list[str]]) -> str:
    listed = "; ".join(f"{name}: {' and '.join(values)}" for name, values in differing.items())
    return f"{subject} have different protocols ({listed}), so not all figures are comparable."

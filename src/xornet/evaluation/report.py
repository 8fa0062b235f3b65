"""Scores in words."""

from xornet.evaluation.tallies import Scores, mean_of
from xornet.text import aligned, counted, figure

_MOST_LISTED = 30
_WORST_LISTED = 5
_FORMS: dict[str, tuple[str, str | None]] = {
    "rows": ("rows", ","),
    "accuracy": ("accuracy", ".2%"),
    "log_loss": ("log loss", ".4f"),
    "auc": ("AUC", ".4f"),
    "recall": ("recall", ".2%"),
    "precision": ("precision", ".2%"),
    "rmse": ("RMSE", None),
    "mae": ("MAE", None),
    "r2": ("R²", ".4f"),
}


def headline(scores: Scores, noun: str = "row", which: str = "") -> str:
    """Such as "accuracy 97.50% on 40 rows"."""
    text = f"{_main_figures(scores)} on {counted(scores['rows'], noun)} {which}".rstrip()
    return f"{text}, weighted" if scores["weighted"] else text


def _main_figures(scores: Scores) -> str:
    if "accuracy" in scores:
        return _figures(scores, "accuracy")
    # Outputs may each have a unit of their own, which R² is free of.
    r2 = mean_of([output["r2"] for output in scores.get("outputs", ())])
    return _figures(scores, "rmse", "mae", "r2") if r2 is None else f"mean R² {r2:.4f}"


def details(scores: Scores) -> list[str]:
    """The lines that follow the headline."""
    outputs = scores.get("outputs", [])
    if "accuracy" not in scores:
        return _table("output", outputs, "r2", ("rmse", "mae", "r2"))
    lines = [_figures(scores, "log_loss", "auc")]
    if not outputs:
        classes = [each | {"name": each["label"]} for each in scores["classes"]]
        lines += _table("class", classes, "recall", ("rows", "recall", "precision"))
        return lines + _missed(scores, "")
    with_yes = [output | output["classes"][1] for output in outputs]
    yes = with_yes[0]["label"]
    lines.append(f"A row is right if all outputs are. Recall and precision are of {yes!r}.")
    lines += _table(
        "output", with_yes, "accuracy", ("accuracy", "log_loss", "auc", "recall", "precision")
    )
    missed = [line for output in outputs for line in _missed(output, f" for {output['name']!r}")]
    return lines + missed[:_MOST_LISTED]


def _figure(scores: Scores, key: str) -> str:
    if scores[key] is None:
        return "-"
    form = _FORMS[key][1]
    return format(scores[key], form) if form else figure(scores[key])


def _figures(scores: Scores, *keys: str) -> str:
    return ", ".join(
        f"{_FORMS[key][0]} {_figure(scores, key)}" for key in keys if scores[key] is not None
    )


def _table(title: str, entries: list[Scores], rank: str, keys: tuple[str, ...]) -> list[str]:
    """A line for each entry or, if they are many, for the lowest by `rank` and for their mean."""
    if not entries:
        return []
    lines = []
    if len(entries) > _MOST_LISTED:
        means = {key: mean_of([each[key] for each in entries]) for key in keys if key != "rows"}
        summary = means | {"name": f"mean of {len(entries):,}", "rows": None}
        defined = [each for each in entries if each[rank] is not None]
        entries = [*sorted(defined, key=lambda each: each[rank])[:_WORST_LISTED], summary]
        lines.append(f"The lowest by {_FORMS[rank][0]}:")
    cells = [[title, *(_FORMS[key][0] for key in keys)]]
    for each in entries:
        name = str(each["name"])
        cells.append(
            [name if name.isprintable() else repr(name), *(_figure(each, key) for key in keys)]
        )
    return [*lines, aligned(cells, range(1, len(keys) + 1))]


def _missed(scores: Scores, where: str) -> list[str]:
    """The classes that have rows and are never predicted, and the rows of no known class."""
    missed = [each for each in scores["classes"] if each["rows"] and each["precision"] is None]
    missed.sort(key=lambda each: -each["rows"])
    lines = []
    for each in missed[:_WORST_LISTED]:
        line = f"The model never predicts {each['label']!r}{where} on these rows."
        if threshold := each.get("threshold"):
            line += (
                f" Choosing it where its probability is at least {threshold['probability']:g} "
                f"gives {_figures(threshold, 'recall', 'precision')}."
            )
        lines.append(line)
    if len(missed) > _WORST_LISTED:
        lines.append(f"In all, it never predicts {len(missed):,} of the classes.")
    if rows := scores["unknown_label_rows"]:
        lines.append(f"Rows with a label{where} that the model lacks count as wrong: {rows:,}.")
    return lines

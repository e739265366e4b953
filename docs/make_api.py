"""Write docs/api.md from the docstrings: python docs/make_api.py."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

from mirtag.core.registry import import_target

# The public API, by section. A class's fields are all public; its public methods and properties follow its name.
SECTIONS = {
    "Tagging": [
        "load",
        "Model tag timeline locate predict predict_table save by_field hear predict_songs tagging scores_of "
        "calibration_for confidence_for need_extractor",
        "model.Tagging at_least",
        "model.Located",
        "Library tag scores search similar review find",
        "write_tags",
        "undo_tags",
    ],
    "Training and runs": [
        "train",
        "cross_validate",
        "Protocol check split select_test_set",
        "Tuner search",
        "run",
        "sweep",
        "evaluate",
        "evaluation.scored.Scored table predictions baseline_columns test_rows confusion",
        "evaluation.result.Result trial_table patterns curves",
    ],
    "Comparing": ["compare", "evaluation.comparison.Leaderboard varied table", "evaluation.comparison.Standing"],
    "Data": [
        "corpus.Song",
        "corpus.Corpus labels inputs without values fingerprint",
        "data.frames.Frames padded pooled select",
        "datasets.Dataset read load join_features root existing",
        "datasets.Table",
    ],
    "Writing a component": [
        "taggers.Tagger locate plan for_tags",
        "taggers.PretrainedTagger",
        "references.Reference output_names reads plan from_inputs comparisons",
        "features.Extractor describe check prepare export_weights use_weights describe_file extract extract_audible "
        "kept_span",
        "features.Analyzer feature_names compute_features check prepare export_weights use_weights",
        "testing.check_component",
    ],
    "Errors": ["MirtagError"],
}
INTRODUCTION = (
    "Generated from the docstrings by `python docs/make_api.py`. The tests run each example, after `import mirtag` and "
    "`import numpy as np`, in a directory with `song.mp3`, songs under `music/`, and a directory for each label under "
    "`sorted/`. [components.md](components.md) has the built-in components."
)
PAGE = Path(__file__).with_name("api.md")
_SECTION_PATTERN = re.compile(r"(\w+)\n-+\n(.*)", re.DOTALL)


def format_page() -> str:
    """Return the Markdown of the API reference."""
    parts = ["# API reference", INTRODUCTION]
    for title, entries in SECTIONS.items():
        parts.append(f"## {title}")
        parts += [_format_entry(*entry.split()) for entry in entries]
    return "\n\n".join(parts) + "\n"


def _format_entry(name: str, *method_names: str) -> str:
    source = inspect.getsource(import_target(f"mirtag.{name}"))
    node = ast.parse(textwrap.dedent(source)).body[0]
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    parts = [f"### `mirtag.{name}`"]
    if isinstance(node, ast.FunctionDef):
        parts += [f"```python\n{_format_signature(node)}\n```", _format_docstring(node)]
    else:
        parts += [_format_docstring(node), "\n".join(_format_fields(node) + _format_methods(node, method_names))]
    return "\n\n".join(filter(None, parts))


def _format_fields(cls: ast.ClassDef) -> list[str]:
    items = []
    for node, next_node in zip(cls.body, [*cls.body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign):
            declaration = re.sub(r" = field\(.*", "", ast.unparse(node))
            description = ast.literal_eval(next_node.value) if isinstance(next_node, ast.Expr) else ""
            items.append(_format_item(declaration, description))
    return items


def _format_methods(cls: ast.ClassDef, names: tuple[str, ...]) -> list[str]:
    methods = {node.name: node for node in cls.body if isinstance(node, ast.FunctionDef)}
    items = []
    if "__init__" in methods:
        signature = _format_signature(methods["__init__"])
        items.append(_format_item(signature.replace("__init__", cls.name).removesuffix(" -> None"), ""))
    for name in names:
        method = methods[name]
        is_property = any("property" in ast.unparse(decorator) for decorator in method.decorator_list)
        code = name if is_property else _format_signature(method)
        # Indented under the list item, so that the docstring's sections become nested lists.
        items.append(f"- `{code}`: {textwrap.indent(_format_docstring(method), '  ').lstrip()}")
    return items


def _format_signature(function: ast.FunctionDef) -> str:
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(function.args))
    return_type = ast.unparse(function.returns).strip("'")
    return f"{function.name}({arguments}) -> {return_type}"


def _format_item(code: str, description: str) -> str:
    if not description:
        return f"- `{code}`"
    return f"- `{code}`: {' '.join(description.split())}"


def _format_docstring(node: ast.FunctionDef | ast.ClassDef) -> str:
    paragraphs = (ast.get_docstring(node) or "").split("\n\n")
    return "\n\n".join(map(_format_paragraph, paragraphs))


def _format_paragraph(text: str) -> str:
    text = text.removeprefix("Examples\n--------\n")
    if text.startswith(">>>"):
        return f"```pycon\n{text}\n```"
    section = _SECTION_PATTERN.match(text)
    if not section:
        return text
    lines = [f"{section[1]}:\n"]
    for entry in re.split(r"\n(?=\S)", section[2]):
        names, _, description = entry.partition("\n")
        lines.append(_format_item(names, description))
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(format_page(), "utf-8")

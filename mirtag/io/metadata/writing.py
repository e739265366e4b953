"""Writing predicted tags into audio files, and undoing the writes. The user's labels change only on request."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mirtag.core.files import PathLike, get_file_signature
from mirtag.data.names import make_tag_key
from mirtag.errors import FileError, require
from mirtag.io.metadata import in_place, saving
from mirtag.io.metadata.editing import FieldState, TagEditor
from mirtag.io.metadata.fields import are_same_values, is_mirrored_copy, normalize_field_name, validate_writable_field
from mirtag.io.metadata.record import FieldRecord, ModelPrediction, PredictionSource, TaggingModel, merge_predictions

log = logging.getLogger(__name__)

Synonyms = Mapping[str, Sequence[str]]
"""The synonyms of each tag."""

# The values of `Change.reason`.
LABELLED = "has your labels"
EDITED = "edited by you"
REMOVED = "you removed that tag"
NO_TAG = "no tag"
UP_TO_DATE = "already up to date"
NOT_WRITTEN = "nothing of mirtag's"
SUPERSEDED = "has your model's genres"
ADOPTED = "now your labels"


@dataclass(frozen=True)
class Change:
    """The result of a write or undo for one field. It is truthy if the field changed.

    Attributes
    ----------
    field
        The field's name.
    before, after
        The field's old and new values.
    reason
        Why the field was left unchanged, if it was.
    """

    field: str
    before: list[str]
    after: list[str]
    reason: str = ""

    def __bool__(self) -> bool:
        return self.before != self.after

    def __str__(self) -> str:
        if not self:
            return f"{self.field}: left alone, {self.reason}"
        before, after = ("; ".join(values) or "(empty)" for values in (self.before, self.after))
        return f"{self.field}: {before} -> {after}"


@dataclass(frozen=True)
class _WriteOptions:
    add: bool
    replace: bool
    source: PredictionSource | None
    canonical_keys: dict[str, str]
    """For each synonym's key, the key of its tag."""

    def get_key(self, name: str) -> str:
        """Return a key that is equal for all spellings and synonyms of the tag `name`."""
        return self.canonical_keys.get(make_tag_key(name), make_tag_key(name))


def write_tags(
    path: PathLike,
    tags: Sequence[str],
    *,
    field: str = "genre",
    add: bool = False,
    replace: bool = False,
    dry_run: bool = False,
    synonyms: Synonyms | None = None,
    model: TaggingModel | None = None,
) -> Change:
    """Write `tags` into one field of a file as predictions, which `undo_tags` removes again.

    Parameters
    ----------
    path
        The audio file.
    tags
        The predicted tags. If empty, the earlier predictions are removed.
    field
        The field's name, such as `genre` or `mood`.
    add, replace
        Add the tags to the user's labels, or replace the labels. By default a field with labels is left unchanged.
    dry_run
        Return the change without making it.
    synonyms
        The synonyms of each tag; a tag is not added to a field that has one. By default those of `model`.
    model
        The model that predicted `tags`, which then replace only its earlier predictions. By default they replace all.

    Returns
    -------
    change
        The field's values before and after the write.

    Raises
    ------
    FileError
        If the file cannot be read, or cannot be written safely.
    UsageError
        If `field` is not a free-text field, `add` and `replace` are both set, or `model` did no better than chance.

    Examples
    --------
    >>> mirtag.write_tags("song.mp3", ["jazz"])
    Change(field='genre', before=[], after=['jazz'], reason='')
    """
    if isinstance(tags, str):
        tags = [tags]
    changes = write_fields(
        path, {field: tags}, add=add, replace=replace, dry_run=dry_run, synonyms=synonyms, model=model
    )
    return changes[0]


def write_fields(
    path: PathLike,
    tags: Mapping[str, Sequence[str]],
    *,
    add: bool = False,
    replace: bool = False,
    dry_run: bool = False,
    synonyms: Synonyms | None = None,
    model: TaggingModel | None = None,
) -> list[Change]:
    """Write several fields of the file at `path` in one save, and return a change for each.

    `tags` maps each field to its predicted tags, as `Model.by_field` returns them. `add`, `replace`, `dry_run`,
    `synonyms` and `model` are as in `write_tags`.
    """
    require(not (add and replace), "add and replace are mutually exclusive, got both")
    source = None
    if model is not None:
        check_model_has_learned(model)
        source = model.get_prediction_source()
        synonyms = synonyms or model.synonyms
    tags_by_field = {validate_writable_field(field): names for field, names in tags.items()}
    invalid_tags = [tag for names in tags_by_field.values() for tag in names if re.search("[\0\ud800-\udfff]", tag)]
    if invalid_tags:
        raise FileError(path, f"the tag {invalid_tags[0]!r} is not valid text, so nothing was written")
    canonical_keys = {
        make_tag_key(name): make_tag_key(tag) for tag, names in (synonyms or {}).items() for name in names
    }
    options = _WriteOptions(add, replace, source, canonical_keys)

    def edit_fields(editor: TagEditor) -> list[Change]:
        return [_write_field(editor, field, names, options) for field, names in tags_by_field.items()]

    return _edit_file(path, edit_fields, dry_run)


def undo_tags(path: PathLike, *, field: str | None = None, keep: bool = False, dry_run: bool = False) -> list[Change]:
    """Restore the fields that mirtag wrote, and remove its record. A field that the user has edited since is kept.

    Parameters
    ----------
    path
        The audio file.
    field
        The only field to restore. By default all that mirtag wrote.
    keep
        Leave the predicted tags in the file and remove only the record, so that they become the user's labels.
    dry_run
        Return the changes without making them.

    Returns
    -------
    changes
        One for each field that mirtag had written.

    Raises
    ------
    FileError
        If the file cannot be read, or cannot be written safely.
    """
    requested_field = None if field is None else normalize_field_name(field)

    def edit_fields(editor: TagEditor) -> list[Change]:
        names = [name for name in editor.record.fields if requested_field in (None, name)]
        if keep:
            return [_adopt_field(editor, name) for name in names]
        return [_undo_field(editor, name) for name in names]

    return _edit_file(path, edit_fields, dry_run)


def repair_interrupted_write(path: PathLike) -> None:
    """Repair the file at `path` if an in-place write into it was interrupted."""
    original = Path(os.path.realpath(path))
    if in_place.find_rescue_copy(original):
        with _lock_file(path, original):
            saving.recover_interrupted_write(original)


def check_not_interrupted(path: PathLike) -> None:
    """Raise `FileError` if the file at `path` may be corrupt because a write into it was interrupted."""
    if in_place.find_rescue_copy(Path(os.path.realpath(path))):
        raise FileError(path, "a write was interrupted; `mirtag tag --write` or `mirtag undo` repairs the file")


def check_model_has_learned(model: TaggingModel) -> None:
    """Raise `UsageError` if `model` did no better than chance on held-out songs."""
    require(model.has_learned, "this model did no better than guessing, so its tags are not written")


def _undo_field(editor: TagEditor, field: str) -> Change:
    """Revert `field` in memory, keeping the values of one that the user has edited, and return the change.

    Raise `FileError` if another program has copied the written values into a tag that cannot be edited.
    """
    state = editor.get_state(field)
    written_values = editor.record.fields[field].after
    old_values = editor.file.get(field)
    editor.revert_field(field)
    if state.is_edited:
        return Change(field, state.values, state.values, EDITED)
    new_values = editor.file.get(field)
    if written_values and not state.original_values and is_mirrored_copy(new_values, written_values):
        reason = f"another program has copied the {field} {new_values} into a tag that mirtag cannot edit"
        raise FileError(editor.file.path, f"{reason}; remove it with that program")
    if are_same_values(old_values, state.values):
        old_values = state.values
    return Change(field, old_values, state.original_values, NOT_WRITTEN)


def _adopt_field(editor: TagEditor, field: str) -> Change:
    """Drop the record of `field`, so that its predicted tags become labels. Raise if the format is not writable."""
    editor.check_format_is_writable()
    del editor.record.fields[field]
    values = editor.file.get(field)
    return Change(field, values, values, ADOPTED)


def _write_field(editor: TagEditor, field: str, tags: Sequence[str], options: _WriteOptions) -> Change:
    """Merge `tags` into `field` in memory, except those that the user deleted; return the change or why there is none.

    Leave a field with labels unchanged unless `options.add` or `options.replace` is set.
    """
    state = editor.get_state(field)
    if state.labels and not (options.add or options.replace):
        return Change(field, state.values, state.values, EDITED if state.is_edited else LABELLED)

    allowed_tags = _select_allowed_tags(editor, field, tags, state, options)
    predictions = merge_predictions(state.predictions, allowed_tags, field, options.source)
    keeps_labels = bool(state.labels) and (options.add or not allowed_tags)
    values = _compose_values(editor, field, predictions, state, options, keeps_labels=keeps_labels)

    old_values = state.values if editor.file.get(field) else []  # another program may have dropped the field
    if are_same_values(values, old_values):
        # A second model that predicts the same tag is recorded, so that the first one cannot remove it.
        if state.predictions and all(prediction.vocabulary_sample for prediction in state.predictions):
            editor.record.fields[field].predictions = predictions
        return Change(field, state.values, state.values, _explain_no_change(tags, allowed_tags, predictions))

    editor.revert_field(field)
    if not are_same_values(values, state.original_values):
        editor.write_field(field, FieldRecord(state.original_values, values, state.removed, predictions=predictions))
    elif state.removed:
        editor.record.fields[field] = FieldRecord(removed=state.removed)
    return Change(field, old_values, values)


def _select_allowed_tags(
    editor: TagEditor, field: str, tags: Sequence[str], state: FieldState, options: _WriteOptions
) -> list[str]:
    """Return the non-blank `tags`, whitespace-normalized, except non-original tags that the user has deleted."""
    label_keys = set(map(options.get_key, editor.extract_labels(field, state.original_values)))
    blocked_keys = set(map(options.get_key, state.removed)) - label_keys
    allowed_tags = []
    for tag in filter(str.strip, tags):
        names = [tag, *editor.extract_labels(field, [tag])]
        if blocked_keys.isdisjoint(map(options.get_key, names)):
            allowed_tags.append(" ".join(tag.split()))
    return allowed_tags


def _compose_values(
    editor: TagEditor,
    field: str,
    predictions: list[ModelPrediction],
    state: FieldState,
    options: _WriteOptions,
    *,
    keeps_labels: bool,
) -> list[str]:
    """Return the field's new values: each predicted tag once, in the user's spelling, after any retained labels.

    Return the original values if nothing is predicted.
    """
    original_labels = {options.get_key(name): name for name in editor.extract_labels(field, state.original_values)}
    predicted_names: dict[str, str] = {}
    for prediction in predictions:
        for tag in prediction.tags:
            key = options.get_key(tag)
            predicted_names.setdefault(key, original_labels.get(key, tag))
    if not predicted_names:
        return state.original_values
    if not keeps_labels:
        if predicted_names.keys() == original_labels.keys():
            return state.original_values
        return list(predicted_names.values())

    label_keys = set(map(options.get_key, state.labels))
    values = list(state.original_values if label_keys == original_labels.keys() else state.labels)
    for key, name in predicted_names.items():
        part_keys = set(map(options.get_key, editor.extract_labels(field, [name]))) or {key}
        if key not in label_keys and not part_keys <= label_keys:
            values.append(name)
    return values


def _explain_no_change(tags: Sequence[str], allowed_tags: list[str], predictions: list[ModelPrediction]) -> str:
    """Return why a write changed nothing: `NO_TAG`, `REMOVED`, `SUPERSEDED` or `UP_TO_DATE`."""
    if not tags:
        return NO_TAG
    if not allowed_tags:
        return REMOVED
    if all(prediction.tags != allowed_tags for prediction in predictions):
        return SUPERSEDED
    return UP_TO_DATE


@contextmanager
def _lock_file(path: PathLike, original: Path) -> Iterator[None]:
    """Lock the whole directory of `original`. Convert any `OSError`, also from the block, to `FileError`."""
    try:
        with saving.lock_directory(original.parent):
            yield
    except OSError as error:
        raise FileError(path, error) from error


def _edit_file(path: PathLike, edit_fields: Callable[[TagEditor], list[Change]], dry_run: bool) -> list[Change]:
    """Apply `edit_fields` to the tags in memory, and save the file if its fields or its record have changed.

    Lock, recover an interrupted write and update the journal. With `dry_run`, check and return the changes only.
    """
    get_file_signature(path)  # report a missing file as such, not as a directory that cannot be locked
    original = Path(os.path.realpath(path))
    with _lock_file(path, original):
        if dry_run:
            check_not_interrupted(path)
        else:
            saving.recover_interrupted_write(original)
        signature_when_read = get_file_signature(path)
        editor = TagEditor(path)
        if not dry_run:
            editor.history.store_record(editor.record)
        old_record_text = editor.record.format_json()
        old_fields = dict(editor.record.fields)
        with editor.file.translate_errors():
            changes = edit_fields(editor)
            if not any(changes) and editor.record.format_json() == old_record_text:
                return changes
            editor.store_record()
        saving.check_writable(editor.file, original)
        _log_losses(editor, old_fields)
        if not dry_run:
            saving.save_file(editor.file, original, signature_when_read, editor.history.audio_hash)
            editor.history.store_record(editor.record)
    return changes


def _log_losses(editor: TagEditor, old_fields: dict[str, FieldRecord]) -> None:
    """Warn of each replaced label that undo can no longer restore, and of each field that a new container shadows."""
    path = editor.file.path
    for field, old_field in old_fields.items():
        retained_values = editor.file.get(field) + editor.record.fields.get(field, FieldRecord()).before
        # A label that was still visible after the write was deleted by the user.
        retained_keys = set(map(make_tag_key, editor.extract_labels(field, retained_values + old_field.after)))
        old_labels = editor.extract_labels(field, old_field.before)
        labels = "; ".join(name for name in old_labels if make_tag_key(name) not in retained_keys)
        if labels:
            log.warning("%s: your earlier %s, which a predicted tag replaced, is not restored: %s", path, field, labels)
    if editor.uncopied_fields:
        names = ", ".join(editor.uncopied_fields)
        log.warning("%s: not copied into the new tag, as the encoding is unknown (undo restores them): %s", path, names)

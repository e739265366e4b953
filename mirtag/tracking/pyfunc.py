"""The model file as an MLflow pyfunc model. MLflow records this module's name, so it must not be renamed or moved.

A logged model bundles what no package index has: wheels of mirtag and its plugins, local plugins' source, and weights.
"""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mirtag.core import registry
from mirtag.errors import FileError
from mirtag.evaluation.provenance import CodeProvenance, write_wheel
from mirtag.model import Model
from mirtag.tracking.database import get_local_path

if TYPE_CHECKING:
    from mlflow import MlflowClient

_WHEEL_DIRECTORY = "wheels"
_PLUGIN_DIRECTORY = "plugins"
_WEIGHT_DIRECTORY = "weights"


@dataclass
class _PyfuncModel:
    model: Model

    def predict(self, songs: Any, params: dict[str, Any] | None = None) -> Any:
        """Tag each file in the `path` column of `songs`, with its `params["top"]` best tags if that is nonzero.

        Return a DataFrame of `path`, `tags`, `scores`, `confidence`, and the `error` of a file that was skipped.
        """
        import pandas

        top = int((params or {}).get("top", 0)) or None
        rows = []
        for path in songs["path"]:
            try:
                rows.append(vars(self.model.tag(path, top=top)) | {"error": ""})
            except FileError as error:
                rows.append({"path": path, "tags": [], "scores": {}, "confidence": {}, "error": error.reason})
        return pandas.DataFrame(rows)


def _load_pyfunc(data_path: str) -> _PyfuncModel:
    """Load the model file `data_path` with its bundled plugins and weights. MLflow calls this function by name."""
    directory = Path(data_path).parents[1]
    for plugin in (directory / _PLUGIN_DIRECTORY).glob("*"):
        if plugin.name not in registry.find_registered_classes().values():
            registry.add_plugin_dir(plugin)
    model = Model.load(data_path)
    if model.extractor and (directory / _WEIGHT_DIRECTORY).is_dir():
        model.extractor.use_weights(directory / _WEIGHT_DIRECTORY)
    return _PyfuncModel(model)


def log_model(
    client: "MlflowClient", model: Model, model_file: Path, code: CodeProvenance, run_id: str, experiment_id: str
) -> None:
    """Log `model`, saved in `model_file` and bundled with `code`, to the run `run_id` of `experiment_id` in `client`.

    Unlike `mlflow.pyfunc.log_model`, this needs no active run, which is global state shared with the caller.
    """
    import mlflow

    try:
        logged_model = client.create_logged_model(experiment_id, name="model", source_run_id=run_id)
    except mlflow.exceptions.MlflowException:
        # Servers before MLflow 3 lack this API, and they and their proxies answer with various codes. A store that is
        # failing for another reason fails again here. `runs:/RUN_ID/model` resolves to a model logged either way.
        metadata = mlflow.models.Model(artifact_path="model", run_id=run_id)
        with tempfile.TemporaryDirectory() as staging_directory:
            _save_model(Path(staging_directory, "model"), model, model_file, code, metadata)
            client.log_artifacts(run_id, f"{staging_directory}/model", "model")
        return
    metadata = mlflow.models.Model(run_id=run_id, model_id=logged_model.model_id)
    local_directory = get_local_path(logged_model.artifact_location)
    if local_directory:  # saved in place, so that large weights can be links
        _save_model(local_directory, model, model_file, code, metadata)
    else:
        with tempfile.TemporaryDirectory() as staging_directory:
            _save_model(Path(staging_directory, "model"), model, model_file, code, metadata)
            client.log_model_artifacts(logged_model.model_id, f"{staging_directory}/model")
    client.finalize_logged_model(logged_model.model_id, "READY")
    client.log_outputs(run_id, [mlflow.entities.LoggedModelOutput(logged_model.model_id, 0)])


def _save_model(directory: Path, model: Model, model_file: Path, code: CodeProvenance, metadata: Any) -> None:
    """Write an MLflow pyfunc model to `directory`, with pinned requirements, wheels, plugins and extractor weights."""
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    signature = ModelSignature(Schema([ColSpec("string", "path")]), params=ParamSchema([ParamSpec("top", "long", 0)]))
    wheels = [f"{_WHEEL_DIRECTORY}/{package.wheel_name}" for package in code.packages]
    # Drops local version labels such as `+cpu`, which package indexes do not have.
    pins = [f"{name}=={version.partition('+')[0]}" for name, version in code.libraries.items()]
    with warnings.catch_warnings():
        # MLflow asks for an input example, which would have to be a file on the serving machine.
        warnings.filterwarnings("ignore", category=UserWarning, module=r"mlflow\.pyfunc$")
        mlflow.pyfunc.save_model(
            str(directory),
            loader_module=__name__,
            data_path=str(model_file),
            signature=signature,
            pip_requirements=wheels + pins,
            mlflow_model=metadata,
        )
    for package in code.packages:
        write_wheel(package, directory / _WHEEL_DIRECTORY)
    code.copy_local_files(directory / _PLUGIN_DIRECTORY)
    if model.extractor:
        model.extractor.export_weights(directory / _WEIGHT_DIRECTORY)

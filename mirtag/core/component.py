"""Base classes of all components, which implement scikit-learn's parameter protocol without its slow import."""

import dataclasses
import inspect
import time
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from mirtag.errors import make_unknown_name_error

if TYPE_CHECKING:
    import numpy as np
    from sklearn.utils import Tags


@dataclass_transform(kw_only_default=True, eq_default=False)
class Component:
    """A configurable object. A subclass's annotated class attributes are its settings, and become keyword arguments.

    Examples
    --------
    >>> class Smoother(Component):
    ...     width: int = 3
    >>> Smoother(width=5).get_params()
    {'width': 5}
    """

    libraries: ClassVar[tuple[str, ...]] = ()
    """Installed packages whose version affects the output, and is therefore part of the cache key."""
    not_in_key: ClassVar[tuple[str, ...]] = ()
    """Settings that affect only speed, and are therefore excluded from the cache key."""
    component_lists: ClassVar[dict[str, str]] = {}
    """The registry of each setting that is a list of registered names. The list is built into a dict of components."""
    stored_type: ClassVar[str] = ""
    """The class's name in model files, if that is not its `_target_`. A renamed class sets its old name here."""
    stored_names: ClassVar[dict[str, str]] = {}
    """The key in model files of each attribute that has been renamed."""
    prediction_constants: ClassVar[tuple[str, ...]] = ()
    """Class attributes used at prediction time. Model files store them, so a later change affects no saved model."""
    loaded_at: ClassVar[float]
    """The time at which the class was defined. A source file with a later modification time has been edited."""

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        dataclasses.dataclass(cls, kw_only=True, eq=False)
        cls.loaded_at = time.time()

    def cache_key(self) -> object:
        """Return what affects the output besides the settings and the code, such as a hash of loaded weights."""
        return []

    def state(self) -> dict[str, Any]:
        """Return the settings and fitted attributes to save, under their keys in model files.

        Attributes whose names start with an underscore are transient, and are omitted.
        """
        constants = {name: getattr(self, name) for name in self.prediction_constants}
        attributes = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {self.stored_names.get(name, name): value for name, value in (constants | attributes).items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name. With `deep`, include those of nested estimators as `<name>__<setting>`."""
        params = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        for name, value in list(params.items()):
            if deep and hasattr(value, "get_params"):
                params |= {f"{name}__{key}": nested_value for key, nested_value in value.get_params().items()}
        return params

    def set_params(self, **params: object) -> Self:
        """Assign the settings in `params`, where `<name>__<setting>` addresses a nested estimator. Return self."""
        for key, value in params.items():
            name, _, nested_key = key.partition("__")
            if name not in self.get_params(deep=False):
                raise make_unknown_name_error(f"{type(self).__name__} setting", name, self.get_params(deep=False))
            if nested_key:
                getattr(self, name).set_params(**{nested_key: value})
            else:
                setattr(self, name, value)
        return self


class Findings:
    """Optional fitted attributes that the report shows. They are in a mixin so that they do not become settings."""

    components_: "np.ndarray | None" = None
    """(columns of X, tags): the tag pattern of each column, from which the report derives tag clusters."""
    feature_importances_: "np.ndarray | None" = None
    """(columns of X,): the importance of each column, which the report plots."""
    log_likelihoods_: list[float] | None = None
    """The log-likelihood at each iteration, which the report plots as a curve."""


class Estimator(Component, Findings):
    """A component that is fitted. scikit-learn's `clone`, `Pipeline` and `GridSearchCV` accept it."""

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import Tags, TargetTags, TransformerTags

        transformer_tags = TransformerTags() if hasattr(self, "transform") else None
        return Tags(estimator_type=None, target_tags=TargetTags(required=False), transformer_tags=transformer_tags)

    def _check_fitted(self) -> None:
        """Raise `NotFittedError` unless an instance attribute's name ends in an underscore."""
        if not any(name.endswith("_") for name in vars(self)):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")

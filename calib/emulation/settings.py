"""The `[emulator]` table of a study."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from calib.core.errors import did_you_mean
from calib.core.files import content_hash
from calib.core.settings import Settings

KERNELS = ("matern52", "matern32", "rbf")
BUILT_IN = "gp"


class EmulatorSettings(Settings):
    """The keys of `[emulator]` (docs/emulator.md) as keywords. What is left at "auto" is chosen from the
    runs.
    """

    features: Callable[..., Any] | None = Field(default=None, exclude=True)
    """A function of the parameters that returns a mapping of further inputs."""
    kernel: Any = "auto"
    """The kernel: "auto", one of `KERNELS`, or from Python a scikit-learn kernel on the unit cube."""
    basis: Literal["auto", "components", "rotated", "observables"] = "auto"
    components: int | None = Field(default=None, ge=1)
    weighted: bool | None = None
    network: bool | None = None
    """True for sampled networks alone, False for none. By default they are tried on large tables."""
    transform: Literal["auto", "none", "log"] = "auto"
    trend: Literal["auto", "constant", "linear", "quadratic"] = "auto"
    warp: bool = True
    noise: Literal["auto", "fitted", "none"] = "auto"
    """What counts as noise: what errors or replicates vouch for; also all scatter where there are none; nothing."""
    suspect_runs: Literal["set_aside", "keep"] = "set_aside"
    folds: int = Field(default=5, ge=3)
    kind: str = BUILT_IN
    options: dict[str, Any] = Field(default_factory=dict)

    @field_validator("kernel")
    @classmethod
    def _known_kernel(cls, kernel: Any) -> Any:
        if isinstance(kernel, str):
            if kernel not in ("auto", *KERNELS):
                raise ValueError(f"there is no kernel {kernel!r}. {did_you_mean(kernel, ('auto', *KERNELS))}")
            return kernel
        from sklearn.gaussian_process.kernels import Kernel

        if not isinstance(kernel, Kernel):
            raise ValueError(f"must be auto, {', '.join(KERNELS)} or a scikit-learn kernel, not {kernel!r}")
        return kernel

    @field_serializer("kernel")
    def _kernel_as_text(self, kernel: Any) -> str:
        return str(kernel)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.basis == "observables":
            self._refuse(("components", "weighted"), 'basis = "observables"')
        if self.kind == BUILT_IN and self.options:
            raise ValueError("`options` are for a plug-in. Name it with `kind`, or remove them.")
        if self.kind != BUILT_IN:
            self._refuse(
                (
                    "features",
                    "kernel",
                    "basis",
                    "components",
                    "weighted",
                    "network",
                    "transform",
                    "trend",
                    "warp",
                ),
                f"{self.kind!r}",
            )
        if self.network:
            self._refuse(("kernel", "basis", "trend", "warp"), "network = true")
        if not isinstance(self.kernel, str):
            self._refuse(("trend",), "a scikit-learn kernel, which is used as it is")
            if self.basis == "rotated":
                raise ValueError('basis = "rotated" needs a built-in kernel. Remove one of the two.')
        return self

    def _refuse(self, keys: tuple[str, ...], what: str) -> None:
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"`{key}` does not apply to {what}. Remove it.")

    @property
    def fingerprint(self) -> str:
        """Of all but the features, which only their values can tell apart."""
        from calib.emulation.gp.scikit import describe_kernel

        kernel = self.kernel if isinstance(self.kernel, str) else describe_kernel(self.kernel)
        return content_hash(self.model_dump(), kernel)

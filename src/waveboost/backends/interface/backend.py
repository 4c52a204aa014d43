"""A device, as the layers above see it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from types import ModuleType
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from waveboost.backends.interface.binning import BinningOperations
from waveboost.backends.interface.curves import CurveOperations
from waveboost.backends.interface.edges import EdgeOperations
from waveboost.backends.interface.explanation import ExplanationOperations
from waveboost.backends.interface.gradients import GradientOperations
from waveboost.backends.interface.groups import GroupOperations
from waveboost.backends.interface.growth import GrowthOperations, Steps
from waveboost.backends.interface.linear import LinearOperations
from waveboost.backends.interface.links import LinkOperations
from waveboost.backends.interface.metrics import MetricOperations
from waveboost.backends.interface.prediction import PredictionOperations
from waveboost.backends.interface.ranking import RankingOperations
from waveboost.backends.interface.sampling import SamplingOperations
from waveboost.backends.interface.scoring import ScoringOperations
from waveboost.backends.interface.selection import SelectionOperations
from waveboost.backends.interface.staging import StagingOperations
from waveboost.backends.interface.survival import SurvivalOperations
from waveboost.backends.interface.targets import TargetOperations
from waveboost.backends.interface.vectors import VectorOperations
from waveboost.structs.arrays import Array, Shape


class Backend(ABC):
    """One device's memory and its queue of work. Use it inside `with backend:`, from one thread at a time."""

    name: str
    """`cpu` or `cuda`."""
    memory_name = "host memory"
    gpu: int | None = None
    """The number of the GPU, or None for the CPU."""
    can_page = False
    """Whether arrays that the device has no room for go to host memory."""
    memory_limit: float | None = None
    """The most MiB that its arrays may take on the device."""

    xp: ModuleType
    """NumPy or CuPy, for the rare step that needs no kernel of its own, such as a sort."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        return None

    @abstractmethod
    def empty(self, shape: Shape, dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def clear(self, array: Array) -> None:
        """Fill a contiguous array with zero bytes."""

    @abstractmethod
    def write(self, target: Array, host: np.ndarray) -> None:
        """Overwrite a contiguous array with host values of its type and size."""

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Overwrite a contiguous array with another of its type and size on this device."""

    @abstractmethod
    def download(self, array: Array) -> np.ndarray:
        """A host copy of a contiguous array, once the work queued so far is done."""

    @abstractmethod
    def free_bytes(self) -> int:
        """The memory that is left to allocate."""

    def allow_paging(self, mebibytes: float) -> None:
        """Have a GPU keep in host memory what it has no room for. `mebibytes` is as `gpu_memory_limit`."""
        return None

    def expect_table(self, rows: int) -> None:
        """Say how large the job of a back end is that works alone, before it is entered."""
        return None

    def waits_for_turns(self) -> bool:
        """Whether small fits in other threads compete with this one for the interpreter."""
        return False

    def reserve(self, size: int) -> None:
        """Keep this much of the device for growing trees, and rather page the arrays that come before."""
        return None

    def paged_bytes(self, given: Iterable[Array]) -> int:
        """How much is paged, of the arrays that this back end made and of those that it was `given`."""
        return 0

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def upload(self, host: np.ndarray) -> Array:
        array = self.empty(host.shape, host.dtype)
        self.write(array, host)
        return array

    def wait(self) -> None:
        """Return when the work queued so far is done."""
        return None

    def record(self, steps: Steps) -> Steps:
        """A cheaper way to call `steps` many times.

        The steps may only launch kernels, clear, and copy on the device or to and from pinned memory,
        with the same arguments each time.
        """
        return steps

    def release(self) -> None:
        """Give back the memory of arrays that no longer exist."""
        return None

    # The families of operations. Each loads at its first use, since a job needs only a few.

    @property
    @abstractmethod
    def staging(self) -> StagingOperations: ...

    @property
    @abstractmethod
    def edges(self) -> EdgeOperations: ...

    @property
    @abstractmethod
    def binning(self) -> BinningOperations: ...

    @property
    @abstractmethod
    def targets(self) -> TargetOperations: ...

    @property
    @abstractmethod
    def gradients(self) -> GradientOperations: ...

    @property
    @abstractmethod
    def metrics(self) -> MetricOperations: ...

    @property
    @abstractmethod
    def curves(self) -> CurveOperations: ...

    @property
    @abstractmethod
    def ranking(self) -> RankingOperations: ...

    @property
    @abstractmethod
    def groups(self) -> GroupOperations: ...

    @property
    @abstractmethod
    def survival(self) -> SurvivalOperations: ...

    @property
    @abstractmethod
    def sampling(self) -> SamplingOperations: ...

    @property
    @abstractmethod
    def selection(self) -> SelectionOperations: ...

    @property
    @abstractmethod
    def scoring(self) -> ScoringOperations: ...

    @property
    @abstractmethod
    def growth(self) -> GrowthOperations: ...

    @property
    @abstractmethod
    def linear(self) -> LinearOperations: ...

    @property
    @abstractmethod
    def vectors(self) -> VectorOperations: ...

    @property
    @abstractmethod
    def prediction(self) -> PredictionOperations: ...

    @property
    @abstractmethod
    def explanation(self) -> ExplanationOperations: ...

    @property
    @abstractmethod
    def links(self) -> LinkOperations: ...

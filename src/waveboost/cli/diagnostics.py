"""`waveboost doctor`: what this machine has, and whether training works on each of its devices."""

import platform
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import combinations
from typing import Any

import numpy as np

from waveboost.backends.cuda.backend import CudaBackend
from waveboost.backends.cuda.runtime import diagnosis, driver, libraries
from waveboost.backends.cuda.runtime.bindings import load_bindings
from waveboost.backends.cuda.runtime.diagnosis import SetupFault
from waveboost.backends.cuda.runtime.driver import Card
from waveboost.collectives.group import Rank
from waveboost.collectives.host import HostCollective
from waveboost.collectives.nccl import load_nccl
from waveboost.collectives.routes import first_working_route
from waveboost.dataset import Dataset
from waveboost.engine import train
from waveboost.ranks.placement import Placement
from waveboost.ranks.threads import ThreadGroup
from waveboost.utils.threads import core_count
from waveboost.utils.version import VERSION

Report = dict[str, Any]
REPORT_VERSION = 1
_GIB = 2**30
_LINK_SECONDS = 60


def examine() -> Report:
    """Plain data, for `describe` or JSON. What is absent or unknown is None."""
    found = driver.find_driver()
    cards = found.cards if found else ()
    faults = [diagnosis.device_fault(number) for number in range(max(len(cards), 1))]
    usable = [number for number, fault in enumerate(faults) if fault is None]
    problems = [fault for fault in dict.fromkeys(faults) if fault and fault.gpu_is_present]
    report: Report = {
        "report_version": REPORT_VERSION,
        "waveboost": VERSION,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "cores": core_count(),
        **_hardware(found),
        **_software(),
    }
    for link in report["links"]:
        link |= (
            _try_link(link["gpus"])
            if set(link["gpus"]) <= set(usable)
            else {"route": None, "passed_over": []}
        )
    report["fits"], failures = _try_fits(usable)
    problems += failures
    report["problems"] = [{"cause": fault.cause, "fix": fault.fix} for fault in problems]
    report["advice"] = _advice(len(usable), report["nccl"])
    report["healthy"] = not problems
    return report


@contextmanager
def _monitor() -> Iterator[Callable[[Callable[[Any], Any]], Any]]:
    """A way to ask NVML. It answers None where NVML is missing or silent, as in some containers."""
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:  # NVML's own error class cannot be named where the import failed.
        yield lambda question: None
        return

    def ask(question: Callable[[Any], Any]) -> Any:
        try:
            return question(pynvml)
        except pynvml.NVMLError:
            return None

    try:
        yield ask
    finally:
        pynvml.nvmlShutdown()


def _hardware(found: driver.Driver | None) -> Report:
    if found is None:
        return {"driver": None, "gpus": [], "links": []}
    with _monitor() as ask:
        return {
            "driver": {
                "version": ask(lambda nvml: nvml.nvmlSystemGetDriverVersion()),
                "cuda": _dotted(found.cuda_version),
            },
            "gpus": [_gpu(number, card, ask) for number, card in enumerate(found.cards)],
            "links": [
                {"gpus": [one, other], "kind": _link(found.cards[one], found.cards[other], ask)}
                for one, other in combinations(range(len(found.cards)), 2)
            ],
        }


def _gpu(number: int, card: Card, ask: Callable[..., Any]) -> Report:
    return {
        "number": number,
        "name": card.name,
        "architecture": f"sm_{card.architecture}",
        "memory_bytes": card.memory_bytes,
        "free_bytes": ask(lambda nvml: nvml.nvmlDeviceGetMemoryInfo(_handle(nvml, card)).free),
        "load_percent": ask(lambda nvml: nvml.nvmlDeviceGetUtilizationRates(_handle(nvml, card)).gpu),
    }


def _handle(nvml: Any, card: Card) -> Any:
    return nvml.nvmlDeviceGetHandleByPciBusId(card.bus_id)


def _link(one: Card, other: Card, ask: Callable[..., Any]) -> str | None:
    def kind(nvml: Any) -> str:
        handles = _handle(nvml, one), _handle(nvml, other)
        ways = {"NVLink": nvml.NVML_P2P_CAPS_INDEX_NVLINK, "PCIe": nvml.NVML_P2P_CAPS_INDEX_WRITE}
        for name, way in ways.items():
            if nvml.nvmlDeviceGetP2PStatus(*handles, way) == nvml.NVML_P2P_STATUS_OK:
                return name
        return "host memory"

    return ask(kind)


def _try_link(gpus: list[int]) -> Report:
    """The route that training would take between two GPUs, by the same known sum, and why not a quicker."""

    def connect(rank: Rank) -> Report:
        assert isinstance(rank.collective, HostCollective) and isinstance(rank.backend, CudaBackend)
        rank.collective, refusals = first_working_route(rank.collective, rank.backend, "auto")
        return {"route": rank.collective.route, "passed_over": [refusal.message for refusal in refusals]}

    try:
        with (
            closing(ThreadGroup([Placement(gpu, 1) for gpu in gpus], _LINK_SECONDS)) as group,
            group.reducing(),
        ):
            return group.each(connect, group.ranks)[0]
    except Exception as error:  # The fit across the GPUs fails too, and reports it as a problem.
        return {"route": None, "passed_over": [str(error)]}


def _software() -> Report:
    installed = libraries.find_libraries()
    nccl = load_nccl() if installed.cupy_version else None
    version = nccl and nccl.get_version()
    return {
        "cupy": installed.cupy_version and {"version": installed.cupy_version, "cuda": installed.cuda_major},
        "nvrtc": installed.nvrtc_version
        and {"version": _dotted(installed.nvrtc_version), "architectures": list(installed.architectures)},
        "nccl": version and {"version": _dotted((version // 10_000, version // 100 % 100, version % 100))},
    }


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _advice(usable: int, nccl: Report | None) -> list[str]:
    """The optional packages whose absence slows training."""
    cuda_major, lacking = libraries.find_libraries().cuda_major, {}
    if usable and cuda_major is not None:
        if load_bindings() is None:
            loss = "Without cuda-bindings, a GPU waits for the host between kernels"
            lacking[loss] = libraries.bindings_package(cuda_major)
        if usable > 1 and not nccl and platform.system() == "Linux":
            loss = "Without NCCL, GPUs that lack peer access exchange sums by slower copies"
            lacking[loss] = libraries.nccl_packages(cuda_major)
    return [f"{loss}. To add it: {libraries.pip()} install {packages}" for loss, packages in lacking.items()]


def _tiny_fit(**machine: Any) -> tuple[str, bytes]:
    random = np.random.default_rng(0)
    features = random.normal(size=(2000, 6))
    labels = features[:, 0] * features[:, 1] + features[:, 2] > 0
    features[::7, 2] = np.nan
    params = {"objective": "binary", "time_out": 1, **machine}
    booster = train(params, Dataset(features, labels), num_boost_round=5)
    return booster.model_to_string(), booster.predict(features).tobytes()


def _try_fits(usable: list[int]) -> tuple[list[Report], list[SetupFault]]:
    trials: dict[str, dict[str, Any]] = {"CPU": {"device_type": "cpu"}}
    trials |= {f"GPU {number}": {"device_type": "cuda", "gpu_device_id": number} for number in usable}
    if len(usable) > 1:
        numbers = ",".join(map(str, usable))
        trials[f"GPUs {numbers}"] = {"device_type": "cuda", "gpu_device_id_list": numbers}
    fits, faults, expected = [], [], None
    for name, machine in trials.items():
        try:
            result = _tiny_fit(**machine)
        except Exception as error:  # Whatever goes wrong belongs in the report.
            outcome = "failed"
            faults.append(SetupFault(f"The fit on {name} failed: {error}", _fix_for(machine)))
        else:
            expected = result if name == "CPU" else expected
            outcome = "works" if name == "CPU" or expected is None else "same model as the CPU"
            if expected not in (None, result):
                outcome = "differs from the CPU"
                faults.append(SetupFault(f"The model from {name} differs from the CPU's.", _fix_for(machine)))
        fits.append({"device": name, "result": outcome})
    return fits, faults


def _fix_for(machine: dict[str, Any]) -> str:
    if "gpu_device_id_list" in machine:
        return "train with collective='nccl' and NCCL_DEBUG=INFO, or else with collective='host'"
    if "gpu_device_id" in machine:
        return "look for memory errors and other users of the card with: nvidia-smi -q -d ECC,MEMORY,PIDS"
    return f"{libraries.pip()} install --upgrade numba numpy"


def describe(report: Report) -> str:
    found, cupy, nvrtc, nccl = (report[name] for name in ("driver", "cupy", "nvrtc", "nccl"))
    rows = [
        ("waveboost", f"{report['waveboost']}, Python {report['python']}, {report['platform']}"),
        ("CPU", f"{report['cores']} cores"),
        ("Driver", found and f"{found['version'] or 'installed'}, runs CUDA {found['cuda']}"),
        *([(f"GPU {gpu['number']}", _describe_gpu(gpu)) for gpu in report["gpus"]] or [("GPU", "none")]),
        *(("Link {}-{}".format(*link["gpus"]), _describe_link(link)) for link in report["links"]),
        ("CuPy", cupy and f"{cupy['version']}, for CUDA {cupy['cuda']}"),
        ("NVRTC", nvrtc and f"{nvrtc['version']}, {_describe_range(nvrtc['architectures'])}"),
        ("NCCL", nccl and nccl["version"]),
        *((f"Fit on {fit['device']}", fit["result"]) for fit in report["fits"]),
    ]
    width = max(len(name) for name, _ in rows)
    lines = [f"{name:{width}}  {value or 'none'}" for name, value in rows]
    lines += [f"\nProblem: {problem['cause']}\nFix: {problem['fix']}" for problem in report["problems"]]
    lines += [f"\n{advice}" for advice in report["advice"]]
    if report["healthy"]:
        lines.append(f"\nHealthy. Training runs on the {'GPU' if report['gpus'] else 'CPU'}.")
    return "\n".join(lines)


def _describe_link(link: Report) -> str:
    route = f"sums go through {link['route']}" if link["route"] else "no sum went through"
    return " ".join([f"{link['kind'] or 'unknown'}; {route}.", *link["passed_over"]])


def _describe_range(architectures: list[int]) -> str:
    return f"sm_{min(architectures)} to sm_{max(architectures)}"


def _describe_gpu(gpu: Report) -> str:
    parts = [gpu["name"], gpu["architecture"], f"{gpu['memory_bytes'] / _GIB:.1f} GiB"]
    if gpu["free_bytes"] is not None:
        parts.append(f"{gpu['free_bytes'] / _GIB:.1f} GiB free")
    if gpu["load_percent"] is not None:
        parts.append(f"{gpu['load_percent']}% busy")
    return ", ".join(parts)

"""`lungkit doctor`: find the problems of an installation, and say how to fix each.

Each check does its own imports, so that one broken package cannot hide the other problems.
"""

import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

MODEL_KINDS = ("tumor", "tumor_unet", "lungs", "ribs", "nodules")
_PIP_INSTALL = f'"{sys.executable}" -m pip install'
_REINSTALL_ADVICE = "Fix: install lungkit again, or in a checkout run `git restore data_samples`."
_COMPILED_MODULES = (
    "scipy.ndimage",
    "skimage.segmentation",
    "sklearn.svm",
    "pandas",
    "imagecodecs",
    "torch",
)


def check_installation() -> Iterator[tuple[str, list[str]]]:
    """Yield the name of each component of the installation, with its problems."""
    # Google Colab and VS Code bring their own front end.
    lab_checks = [_check_kernel, _check_widgets] if find_spec("jupyterlab") else []
    for check in (_check_packages, *lab_checks, _check_samples, _check_models):
        try:
            problems = list(check())
        except Exception as error:
            problems = [
                f"Cannot be checked ({error}). Fix the packages first, or reinstall lungkit."
            ]
        yield check.__name__.removeprefix("_check_"), problems


def _check_packages() -> Iterator[str]:
    from packaging.requirements import Requirement

    extra = {"extra": "lab" if find_spec("jupyterlab") else ""}
    requirements = map(Requirement, metadata.requires("lungkit") or [])
    for requirement in (r for r in requirements if not r.marker or r.marker.evaluate(extra)):
        advice = f'Fix: {_PIP_INSTALL} "{requirement}" (or use conda).'
        try:
            if not requirement.specifier.contains(
                version := metadata.version(requirement.name), True
            ):
                yield f"{requirement.name} is at {version}; lungkit needs {requirement}. {advice}"
        except metadata.PackageNotFoundError:
            yield f"{requirement.name} is missing. {advice}"
    # In one subprocess: incompatible libraries fail only together, and may crash Python.
    command = [sys.executable, "-c", f"import {', '.join(_COMPILED_MODULES)}"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        cause = (process.stderr.strip().splitlines() or ["Python crashed"])[-1]
        yield (
            f"The libraries do not load together: {cause}. Fix: make a fresh environment, all "
            "with start.py or all with environment.yml; never add pip's torch to conda's numpy."
        )


def _check_kernel() -> Iterator[str]:
    from jupyter_client.kernelspec import NoSuchKernel
    from jupyter_client.manager import run_kernel

    advice = f'Fix: "{sys.executable}" -m ipykernel install --sys-prefix'
    try:
        with run_kernel(
            startup_timeout=300, kernel_name="python3", stderr=subprocess.DEVNULL
        ) as kernel:
            execute: Any = kernel.execute
            reply = execute("import lungkit.teaching", reply=True, timeout=120)["content"]
    except (NoSuchKernel, OSError, RuntimeError) as error:
        yield f"Jupyter's python3 kernel does not start ({error}). {advice}"
    else:
        if reply["status"] != "ok":
            yield f"Jupyter's python3 kernel cannot load lungkit ({reply['evalue']}). {advice}"


def _check_widgets() -> Iterator[str]:
    from jupyter_core.paths import jupyter_path
    from jupyterlab_server.config import get_page_config

    directories = jupyter_path("labextensions")
    disabled = get_page_config(directories).get("disabledExtensions", [])
    extensions = {
        "@jupyter-widgets/jupyterlab-manager": "jupyterlab_widgets",
        "anywidget": "anywidget",
    }
    for extension, package in extensions.items():
        if not any(
            Path(directory, extension, "package.json").exists() for directory in directories
        ):
            advice = f"Fix: {_PIP_INSTALL} --force-reinstall --no-deps {package}"
            yield f"JupyterLab lacks {extension}. {advice}"
        elif extension in disabled:
            yield f"{extension} is disabled. Fix: jupyter labextension enable {extension}"


def _check_samples() -> Iterator[str]:
    from lungkit.data import SAMPLES, bundled_folder, load_sample, project_chest

    for name in [*SAMPLES, "chest_ct"]:
        try:
            load_sample(name) if name in SAMPLES else project_chest()
        except Exception as error:
            yield f"{name}: {error} {_REINSTALL_ADVICE}"
    if not any((bundled_folder("data_samples") / "results").glob("*.csv")):
        yield f"The cohort tables are missing. {_REINSTALL_ADVICE}"


def _check_models() -> Iterator[str]:
    from lungkit.data import load_model

    for kind in MODEL_KINDS:
        try:
            load_model(kind)
        except ValueError as error:
            yield f"{error} {_REINSTALL_ADVICE}"

"""Grade a class: one worker process per notebook, restarted when an answer hangs or crashes."""

import json
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from textwrap import shorten
from typing import Any

import numpy as np
from joblib import cpu_count, effective_n_jobs
from tqdm import tqdm

from lungkit.classroom import grading_worker, supervisor
from lungkit.classroom.grading_worker import Grade
from lungkit.classroom.handout import SOLUTION_DELIMITER
from lungkit.classroom.notebook_code import parse_cells
from lungkit.classroom.submissions import NOT_A_NOTEBOOK, Student, Upload
from lungkit.cohorts import Cohort
from lungkit.cohorts.failures import Failure, try_call
from lungkit.teaching.exercises import Assignment, Question, load_questions_by_lesson
from lungkit.teaching.homework import Homework, load_homework_by_lesson, normalize_id

_POLL_SECONDS = 0.05
_STARTUP_SECONDS = 120  # for a worker's imports, which do not count against the notebook's timeout
_MIN_WORKER_SECONDS = 2  # so that fast answers are still graded after the notebook's timeout
_MAX_LIST_LENGTH = 500  # characters, of the files or cases that a message lists


@dataclass
class StudentResult:
    """A student's marks, by the name of the answer. An interrupt leaves `is_complete` False."""

    student: Student
    marks: dict[str, Grade] = field(default_factory=lambda: defaultdict(Grade))
    notes: list[str] = field(default_factory=list)
    is_complete: bool = False

    @property
    def total(self) -> float:
        return round(sum(mark.credit for mark in self.marks.values()), 2)


@dataclass
class Grader:
    """Grades `questions`, with `timeout` seconds and `memory_bytes` for each notebook.

    `cohort` replaces the cohorts of the assignments. `checks_directory` is the one that
    `questions` were loaded from.
    """

    questions: list[Question | Homework]
    timeout: float
    memory_bytes: float
    cohort: Cohort | None = None
    checks_directory: Path | None = None
    jobs: int = -1
    _is_stopped: bool = False

    def grade_students(self, students: list[Student]) -> list[StudentResult]:
        """Return a result for each student. After Ctrl+C, only the finished ones are complete."""
        for each in self.questions:
            if isinstance(each, Assignment):
                _validate_cohort(each, each.cohort() if self.cohort is None else self.cohort)
        results = [StudentResult(student) for student in students]
        with ThreadPoolExecutor(effective_n_jobs(self.jobs)) as pool, suppress(KeyboardInterrupt):
            try:
                futures = [pool.submit(self._grade_student, result) for result in results]
                for future in tqdm(futures, unit="student", disable=None, leave=False):
                    while not future.done():  # on Windows, Ctrl+C cannot interrupt an endless wait
                        wait([future], _POLL_SECONDS)
                    future.result()
            finally:
                self._is_stopped = True
        return results

    def _grade_student(self, result: StudentResult) -> None:
        uploads, notes = result.student.uploads, result.notes
        if other_files := [upload.name for upload in uploads if upload.error == NOT_A_NOTEBOOK]:
            notes.append(f"{shorten(', '.join(other_files), _MAX_LIST_LENGTH)}: {NOT_A_NOTEBOOK}")
        notes += [f"{u.name}: {u.error}" for u in uploads if u.error not in ("", NOT_A_NOTEBOOK)]
        attempted_names = []
        for upload in {upload.cells: upload for upload in uploads if not upload.error}.values():
            if any(SOLUTION_DELIMITER in cell for cell in upload.cells):
                notes.append(f"{upload.name}: holds the markers of the published solutions")
            marks = self._grade_notebook(upload, notes) | self._grade_homework(upload, result)
            attempted_names += [name for name in marks if marks[name].status != "not tried yet"]
            for name, mark in marks.items():
                result.marks[name] = max(result.marks[name], mark, key=Grade.get_sort_key)
        if len(attempted_names) > len(set(attempted_names)):
            notes.append("several notebooks answer the same exercise, and the best counts")
        result.is_complete = not self._is_stopped
        if not result.is_complete:
            notes.append("not graded: grading was interrupted")
        elif not notes and not attempted_names:
            notes.append("no answer found")

    def _grade_homework(self, upload: Upload, result: StudentResult) -> dict[str, Grade]:
        """Grade the last report of each homework in `upload`, without running any of its code."""
        marks, student_id = {}, result.student.homework_id or result.student.name
        for homework in self.questions:
            if isinstance(homework, Homework) and not self._is_stopped:
                sources = {n: each.source for each in parse_cells(upload.cells) for n in each.bound}
                verdict = homework.grade_report(sources.get(homework.name, ""), student_id)
                marks[homework.name] = Grade(**vars(verdict))
                typed_id = sources.get("STUDENT_ID", "").partition("=")[2].strip(" '\"")
                if verdict.status == "wrong" and normalize_id(typed_id) != normalize_id(student_id):
                    result.notes.append(f"{upload.name}: has the ID {typed_id}, not {student_id}")
        return marks

    def _grade_notebook(self, upload: Upload, notes: list[str]) -> dict[str, Grade]:
        words = set(re.findall(r"\w+", "\n".join(upload.cells)))
        exercises_first = sorted(self.questions, key=lambda each: isinstance(each, Assignment))
        names = [q.name for q in exercises_first if q.name in words and isinstance(q, Question)]
        marks: dict[str, Grade] = {}
        aborted_names: list[str] = []
        deadline = time.monotonic() + self.timeout
        while (remaining_names := names[len(marks) :]) and not self._is_stopped:
            job = {
                "cells": upload.cells,
                "names": remaining_names,
                "aborted_names": aborted_names,
                "timeout": max(deadline - time.monotonic(), min(self.timeout, _MIN_WORKER_SECONDS)),
                "cohort": self.cohort and self.cohort.folder,
                "checks": self.checks_directory,
            }
            new_marks, exit_reason = self._run_worker(job)
            marks |= dict(zip(remaining_names, new_marks, strict=False))
            if len(marks) < len(names) and not self._is_stopped:
                aborted_names.append(name := names[len(marks)])
                marks[name] = Grade.from_error(f"It {exit_reason}.")
                notes.append(f"{upload.name}: {name} {exit_reason}")
        return marks

    def _run_worker(self, job: dict[str, Any]) -> tuple[list[Grade], str]:
        """Return the marks from one worker, and why it ended, if that was before the last."""
        python = [sys.executable, "-P", "-X", "utf8", "-m"]
        limits = [str(self.memory_bytes), str(job["timeout"] + _STARTUP_SECONDS)]
        with TemporaryDirectory(ignore_cleanup_errors=True) as directory, TemporaryFile() as log:
            job_path, marks_path = Path(directory, "job.json"), Path(directory, "marks.jsonl")
            job_path.write_text(json.dumps(job, default=str))
            worker_command = [*python, grading_worker.__name__, str(job_path), str(marks_path)]
            with subprocess.Popen(
                [*python, supervisor.__name__, *limits, *worker_command],
                stdin=subprocess.PIPE,  # closing it, as exiting does too, stops the supervisor
                stdout=subprocess.DEVNULL,
                stderr=log,
                env=self._build_environment(),
                # Signals to this process's group must not end the supervisor before its cleanup.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            ) as process:
                while process.poll() is None and not self._is_stopped:
                    time.sleep(_POLL_SECONDS)
            log.seek(0)
            errors = log.read().decode(errors="replace").strip()
            # The worker's faulthandler prints "Timeout (", and exits with the status of any error.
            status = supervisor.TIMEOUT_STATUS if "Timeout (" in errors else process.returncode
            reason = {
                supervisor.MEMORY_LIMIT_STATUS: (
                    f"was stopped at the memory limit of {self.memory_bytes / 1e9:g} GB"
                ),
                supervisor.TIMEOUT_STATUS: "was stopped at the time limit",
                grading_worker.PATCHED_STATUS: "changes the checks, which earns nothing",
            }.get(status, "ended Python")
            if marks_path.exists():
                lines = marks_path.read_text().split("\n")[:-1]  # without an incomplete last line
                return [Grade(**json.loads(line)) for line in lines], reason
        if not self._is_stopped:  # no code of the student has run, so no mark may depend on this
            details = errors.rpartition("\n")[2] or f"It {reason}."
            raise ValueError(f"The grading process could not load the checks. {details}")
        return [], reason

    def _build_environment(self) -> dict[str, str]:
        paths = [str(Path(__file__).parents[2]), *os.getenv("PYTHONPATH", "").split(os.pathsep)]
        return {
            "OMP_NUM_THREADS": str(max(1, cpu_count() // effective_n_jobs(self.jobs))),
            **os.environ,
            "PYTHONPATH": os.pathsep.join(str(Path(path).resolve()) for path in paths if path),
            "MPLBACKEND": "agg",
        }


def select_questions(
    lesson: str | None, checks: Path | None, is_homework: bool = False
) -> tuple[str, dict[str, Question | Homework]]:
    """Return the reports' title, and the questions of `lesson` or of all lessons by column name."""
    title, kind = ("lungkit homework", "homework") if is_homework else ("lungkit", "lesson")
    lessons: dict[str, Any] = (
        {number: [each] for number, each in load_homework_by_lesson().items()}
        if is_homework
        else load_questions_by_lesson(checks)
    )
    if lesson is not None:
        number = Path(lesson).name.removeprefix("lesson").partition("_")[0].zfill(2)
        if not lessons.get(number):
            raise ValueError(f"There is no {kind} {lesson}. Choose from: {', '.join(lessons)}.")
        title, lessons = f"lungkit {kind} {number}", {number: lessons[number]}
    return title, {f"{number} {each.name}": each for number in lessons for each in lessons[number]}


def _validate_cohort(assignment: Assignment, cohort: Cohort) -> None:
    """Raise ValueError unless `assignment` can be scored on every case of `cohort`."""
    if cohort.is_bundled and assignment.cohort().folder == cohort.folder:
        return
    from lungkit.cohorts.evaluation import create_task

    task = create_task(assignment.options["task"], cohort, label=assignment.options.get("label"))
    results = {case.name: try_call(_has_ground_truth, task, case) for case in cohort}
    problem = f"{assignment.name} cannot be scored on {cohort.folder}"
    if errors := [f"{name}: {r.message}" for name, r in results.items() if isinstance(r, Failure)]:
        details = shorten("; ".join(errors), _MAX_LIST_LENGTH)
        raise ValueError(
            f"{problem}: {len(errors)} of {len(cohort)} cases are unusable.\n{details}"
        )
    if not any(results.values()):
        raise ValueError(f"{problem}: the ground truth of every case is empty.")


def _has_ground_truth(task: Any, case: Any) -> bool:
    return bool(np.any(np.ravel(task.load_case(case).truth) != 0))

"""Tasks and their rows: CodeXGLUE's benchmarks, the standard library, and a user's own data."""

from peft_struct.tasks.catalog import DEFAULT_TASK, TASKS, get_task
from peft_struct.tasks.inputs import Input, read_inputs
from peft_struct.tasks.inspection import audit, exemplar_snippets
from peft_struct.tasks.loading import load_task
from peft_struct.tasks.records import Example, Task, TaskData
from peft_struct.tasks.selection import prepare_source

__all__ = [
    "DEFAULT_TASK",
    "TASKS",
    "Example",
    "Input",
    "Task",
    "TaskData",
    "audit",
    "exemplar_snippets",
    "get_task",
    "load_task",
    "prepare_source",
    "read_inputs",
]

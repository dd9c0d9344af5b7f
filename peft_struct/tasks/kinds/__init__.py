"""The kinds of task. All that differs between them is in these objects. Importing them loads no torch."""

from peft_struct.tasks.kinds.base import Kind
from peft_struct.tasks.kinds.classification import Classification, Pair
from peft_struct.tasks.kinds.generation import Generation
from peft_struct.tasks.kinds.locating import Locating
from peft_struct.tasks.kinds.multilabel import MultiLabel
from peft_struct.tasks.kinds.regression import Regression

KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (Generation(), Classification(), Pair(), Regression(), MultiLabel(), Locating())
}

"""Choosing between greedy decoding and beams, which take many times as long."""

from dataclasses import replace

from peft_struct.metrics import paired_bootstrap
from peft_struct.tasks.kinds.base import Output
from peft_struct.training.experiment import Experiment
from peft_struct.training.methods import Method
from peft_struct.training.run import Run


def validation_outputs(run: Run, experiment: Experiment, method: Method, chooses: bool) -> list[Output]:
    """The model's own outputs for the validation rows, with the beams that `predict` will use.

    If it `chooses`, beams stay only where their gain in the headline score has an interval clear of 0.
    """
    evaluator, task, monitor = run.evaluator(), experiment.task, experiment.runtime.monitor
    rows, most, earlier = (
        experiment.rows("validation", method.without_retrieval()),
        evaluator.beams,
        run.beams,
    )
    if most == 1 or not chooses:
        run.keep(beams=None)
        return evaluator.outputs(rows, monitor)
    if earlier:
        return replace(evaluator, beams=earlier).outputs(rows, monitor)
    outputs = {beams: replace(evaluator, beams=beams).outputs(rows, monitor) for beams in (most, 1)}
    searched, greedy = ([[each.value for each in found]] for found in outputs.values())
    references = [row.target for row in experiment.data.validation]
    gain = paired_bootstrap(task.metrics[0], searched, greedy, references, language=task.target_language)
    beams = most if gain.low > 0 else 1
    monitor.note(
        f"{most} beams change {task.metrics[0]} by {gain.difference:+.2f} "
        f"({gain.low:+.2f} to {gain.high:+.2f}), "
        f"so `predict` will {'use them' if beams > 1 else 'decode greedily'}."
    )
    run.keep(beams=beams)
    return outputs[beams]

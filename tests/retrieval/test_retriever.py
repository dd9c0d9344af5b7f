"""`initialize_prefix` from snippets to prefix."""

import random

import pytest
import torch
from peft import get_peft_model
from torch.testing import assert_close

from peft_struct import InputError, PassTuningConfig, build_graph, initialize_prefix, load_backbone
from peft_struct.methods.prefixing.layer import PrefixLayer
from peft_struct.retrieval.activations import SnippetActivations
from tests.methods.models import adapted, backbone, gradients, output
from tests.tiny import save_skeleton, save_tiny, tiny_tokenizer

SEQ2SEQ = "SEQ_2_SEQ_LM"
SNIPPETS = [
    "int one() { return 1; }",
    "",
    "int sum(int a, int b) { int c = a + b; log.add(c); return c; }",
    "void broken( { int",
    "void set(int v) { this.value = v; }",
    'String end() { return "</s>é"; }',
]


def retrieve(model, **settings):
    return initialize_prefix(model, tiny_tokenizer(), SNIPPETS, language="java", **settings)


def test_it_returns_its_choice_and_the_scores():
    found = retrieve(adapted("t5", SEQ2SEQ, "pass-tuning"))
    assert found.code == SNIPPETS[found.index]
    assert {candidate.index for candidate in found.candidates} == {0, 2, 4, 5}  # not the empty or broken one
    assert sum(candidate.probability for candidate in found.candidates) == pytest.approx(1)
    by_score = sorted(found.candidates, key=lambda candidate: candidate.cat_score)
    assert 0 <= by_score[0].cat_score < by_score[-1].cat_score <= 1
    assert by_score[0].probability < by_score[-1].probability


def test_the_seed_alone_decides():
    model = adapted("t5", SEQ2SEQ, "pass-tuning").train()
    states = random.getstate(), torch.get_rng_state()
    for strategy in ("cat", "random"):
        chosen = [retrieve(model, strategy=strategy, seed=seed).index for seed in range(6)]
        assert len(set(chosen)) > 1
        assert chosen == [retrieve(model, strategy=strategy, seed=seed).index for seed in range(6)]
    assert {retrieve(model, strategy="bm25", seed=seed).index for seed in range(3)} == {2}
    assert random.getstate() == states[0]
    assert torch.equal(torch.get_rng_state(), states[1])
    assert all(module.training for module in model.modules())


def test_the_prefix_starts_as_the_backbones_own_keys_and_values_and_can_learn():
    tokenizer, model = tiny_tokenizer(), adapted("bart", SEQ2SEQ, "pass-tuning")
    initialize_prefix(model, tokenizer, ["x=y"], language="python")
    base, ids = backbone("bart", SEQ2SEQ), torch.tensor([tokenizer("a=b")["input_ids"]], device=model.device)
    assert ids.shape[1] == 5  # one subword for each of the three tokens
    with torch.no_grad():
        memory = base.get_encoder()(ids).last_hidden_state[0, 1:4]
        cross = base.get_decoder().layers[-1].encoder_attn
        prefix = PrefixLayer.of(model)()[-1]
        assert_close(
            prefix[:, :3], torch.stack([cross.k_proj(memory), cross.v_proj(memory)]), atol=1e-4, rtol=0
        )
        assert prefix[:, 3:].abs().max() < 1e-5
    assert all(gradient.any() for gradient in gradients(model, SEQ2SEQ).values())


@pytest.mark.parametrize(
    ("family", "task"), [("t5", SEQ2SEQ), ("roberta", "SEQ_CLS"), ("llama", "CAUSAL_LM")]
)
def test_attention_is_the_frozen_backbones_last_layer(family, task):
    tokenizer, graph = tiny_tokenizer(), build_graph("x=zq", "python")
    model = adapted(family, task, "pass-tuning").get_base_model()
    activations = SnippetActivations(model, tokenizer, task, graph)
    base = backbone(family, task, "eager")
    encoder = base.get_encoder() if family == "t5" else base
    with torch.no_grad():
        weights = encoder(activations.input_ids, output_attentions=True).attentions[-1][0].mean(0).cpu()
        spans = [slice(1, 2), slice(2, 3), slice(3, 5)]  # `zq` is two subwords
        expected = torch.tensor([[weights[rows, columns].mean() for columns in spans] for rows in spans])
        assert_close(activations.attention(), expected, atol=1e-5, rtol=1e-4)


def check_on(folder, task):
    model, tokenizer = load_backbone(folder, task)
    model = get_peft_model(model, PassTuningConfig(task_type=task))
    before = torch.stack(PrefixLayer.of(model)())
    long = "void f() { " + "call(x); " * 400 + "}"
    assert len(initialize_prefix(model, tokenizer, [*SNIPPETS, long], language="Java").candidates) == 5
    after = torch.stack(PrefixLayer.of(model)())
    assert after.isfinite().all()
    assert not torch.allclose(before, after)


@pytest.mark.parametrize("task", [SEQ2SEQ, "SEQ_CLS", "FEATURE_EXTRACTION"])
@pytest.mark.parametrize("family", ["t5", "plbart", "roberta", "unixcoder"])
def test_every_family_and_task(family, task, tmp_path):
    check_on(save_tiny(family, tmp_path), task)


@pytest.mark.parametrize("name", ["codet5-base", "plbart-base", "unixcoder-base"])
def test_the_true_tokenizers(assets, name, tmp_path):
    check_on(save_skeleton(assets, name, tmp_path), SEQ2SEQ)


@pytest.mark.parametrize(
    ("snippets", "settings", "message"),
    [
        ([], {}, "None of the 0 snippets"),
        (["", "// nothing"], {}, "None of the 2 snippets"),
        ("int x;", {}, "list of strings"),
        (["int x;", None], {}, "list of strings"),
        (["int x;"], {"strategy": "best"}, "strategy"),
        (["int x;"], {"delta": 0}, "delta"),
    ],
)
def test_bad_arguments_are_named(snippets, settings, message):
    with pytest.raises(InputError, match=message):
        initialize_prefix(
            adapted("t5", SEQ2SEQ, "pass-tuning"), tiny_tokenizer(), snippets, "java", **settings
        )


def test_it_needs_a_pass_tuning_adapter():
    for model in (backbone("t5", SEQ2SEQ), adapted("t5", SEQ2SEQ, "prefix")):
        with pytest.raises(InputError, match="PassTuningConfig"):
            retrieve(model)


@pytest.mark.parametrize(
    ("language", "template"),
    [
        ("java", "int {0}({1} {2}) {{ /* {3} */ log(\"{4}\", '{4[0]}'); return {2}.{0} + {5}; }}"),
        ("python", 'def {0}({2}: {1}):  # {3}\n    """{4}"""\n    return f"{4}{{{2}:{5}}}", {5}.5'),
        ("c", "#include <{0}.h>\n#define {1} {4} {5}\nint {0}(int {2}) {{ return {5}; }} // {3}"),
        ("c_sharp", 'void {0}({1} {2}) {{ F($"{4}{{{2}:{4}}}", @"{3}", {5}); }}'),
        ("go", "func {0}({2} {1}) {{ f(`{4}`, {5}) }} // {3}"),
        ("javascript", "function {0}({2}) {{ return [/{4}/, `{3}`, <{1}>{4}</{1}>, {5}]; }}"),
        ("php", "function {0}({1} ${2}) {{ return <<<X\n{4}\nX . {5}; }} # {3}"),
        ("ruby", "def {0}({2})\n  [:{4}, %w({3}), /{4}/, {1}, @{2}, {5}] # {3}\nend"),
    ],
)
def test_an_adapter_is_the_same_whatever_the_names_literals_and_comments(language, template):
    def stored(*words):
        model = adapted("bart", SEQ2SEQ, "pass-tuning")
        initialize_prefix(model, tiny_tokenizer(), [template.format(*words)], language=language)
        return model.state_dict()

    secret = stored("payroll", "Employee", "salary", "confidential", "hunter", "48151")
    assert_close(secret, stored("go_on", "Item", "n", "note", "text", "7"), rtol=0, atol=0)
    with pytest.raises(AssertionError):  # the shape of the code does count
        assert_close(secret, stored("f", "T", "f", "note", "text", "7 + 7"), rtol=0, atol=0)


def test_an_adapter_copied_by_its_config_and_parameters_is_equal():
    model = adapted("llama", "CAUSAL_LM", "pass-tuning")
    retrieve(model)
    wanted = output(model, "CAUSAL_LM")
    model.add_adapter("ref", model.peft_config["default"])
    for name, parameter in model.named_parameters():
        if ".default." in name:
            model.get_parameter(name.replace(".default.", ".ref.")).data.copy_(parameter.data)
    model.set_adapter("ref")
    assert_close(output(model, "CAUSAL_LM"), wanted)

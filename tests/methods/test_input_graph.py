"""`graph="input"` on real code, through GraphCollator. The contract suite covers what all methods share."""

import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import datasets
import pytest
import torch
import transformers
from accelerate.hooks import ModelHook, add_hook_to_module
from peft import PeftModel, get_peft_model
from torch.testing import assert_close

from peft_struct import (
    GraphCollator,
    InputError,
    PassTuningConfig,
    initialize_prefix,
    load_backbone,
    lora_config,
    plus_config,
)
from peft_struct.graph.table import FEATURE
from tests.methods.models import (
    DEVICE,
    GENERATORS,
    ONE_OF_EACH_FAMILY,
    adapted,
    backbone,
    disturb,
    gradients,
    method_config,
    output,
    trainable,
)
from tests.tiny import FAMILIES, save_tiny, tiny_tokenizer

CODE = [
    "int add(int a, int b) { int total = a + b; return total; }",
    "void f() { }",
    "int g(int n) { while (n > 0) n--; return n; } // </s>",
    "}} not ( code",
    "",
]
CLOSE = {"atol": 2e-4, "rtol": 1e-3}
SEQ2SEQ = "SEQ_2_SEQ_LM"


def loaded(family, folder, task=None, **settings):
    task = task or ("CAUSAL_LM" if family == "llama" else SEQ2SEQ)
    base, tokenizer = load_backbone(save_tiny(family, folder), task, source_language="java")
    torch.manual_seed(0)
    config = PassTuningConfig(task_type=task, graph="input", gnn_width=16, **settings)
    model = disturb(get_peft_model(base.to(DEVICE), config)).eval()
    return model, lambda rows, **options: GraphCollator(tokenizer, "java", task_type=task, **options)(
        rows
    ).to(DEVICE)


def first_scores(model, batch, **settings):
    steps = {"min_new_tokens": 3, "max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(**batch, **steps, **settings).logits, dim=1)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_padded_batch_of_code_equals_its_rows_alone_and_depends_on_their_edges(family, tmp_path):
    model, collate = loaded(family, tmp_path, lora_rank=2)
    together = first_scores(model, collate(CODE, source_length=40), num_beams=2)
    for row, code in enumerate(CODE):
        alone = first_scores(model, collate([code], source_length=40), num_beams=2)
        assert_close(alone, together[2 * row : 2 * row + 2], **CLOSE)
    assert_close(
        first_scores(model, collate(CODE, source_length=40), num_beams=2, use_cache=False), together, **CLOSE
    )
    scrambled = first_scores(model, collate(CODE, source_length=40, scrambled=True), num_beams=2)
    assert not torch.equal(scrambled[0], together[0])


@pytest.mark.parametrize("reads_them", [False, True])
def test_variable_features_count_only_where_they_are_asked_for(reads_them, tmp_path):
    model, collate = loaded("bart", tmp_path, variable_features=reads_them)
    together, batch = first_scores(model, collate(CODE)), collate(CODE)
    assert_close(first_scores(model, collate(CODE[2:3])), together[2:3], **CLOSE)
    batch["code_graph"][batch["code_graph"][..., 0] == FEATURE] = 0
    assert torch.equal(first_scores(model, batch), together) != reads_them
    assert model.active_peft_config.format_version == 1 + reads_them


def test_the_recipe_gives_variable_features_to_a_classifier_of_code_alone():
    model = backbone("roberta", "SEQ_CLS")
    assert plus_config(model, "SEQ_CLS").variable_features
    assert not plus_config(model, "SEQ_CLS", graph="exemplar").variable_features
    assert not plus_config(backbone("bart", SEQ2SEQ), SEQ2SEQ).variable_features
    with pytest.raises(InputError, match='is for graph="input"'):
        PassTuningConfig(variable_features=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_score_depends_on_a_later_part_of_the_target(family, tmp_path):
    model, collate = loaded(family, tmp_path)
    one, other = (collate([{"source": CODE[0], "target": f"return {end}"}]) for end in ("a;", "(b, c) {"))
    assert torch.equal(one["code_graph"], other["code_graph"])
    assert torch.equal(one["code_graph"], collate(CODE[:1])["code_graph"])
    width = min(one["labels"].shape[1], other["labels"].shape[1])
    shared = int((one["labels"][0, :width] != other["labels"][0, :width]).int().argmax())
    assert shared > 0
    with torch.no_grad():
        assert_close(model(**one).logits[:, :shared], model(**other).logits[:, :shared], **CLOSE)


def test_a_decoder_only_model_refuses_a_loss_on_parsed_tokens(tmp_path):
    model, collate = loaded("llama", tmp_path)
    batch = collate(CODE[:1])
    with pytest.raises(InputError, match="only the prompt"):
        model(**batch, labels=batch["input_ids"])


def test_a_prompt_read_in_two_parts_gives_the_same(tmp_path):
    model, collate = loaded("llama", tmp_path)
    batch = collate(CODE[:1])
    assert_close(first_scores(model, batch, prefill_chunk_size=5), first_scores(model, batch), **CLOSE)


@pytest.mark.parametrize("family", ["t5", "plbart", "roberta", "llama"])
def test_each_half_of_a_cut_pair_has_its_graph(family, tmp_path):
    model, collate = loaded(family, tmp_path, "SEQ_CLS")
    rows = [{"source": CODE[0] * 9, "second": second, "label": 1} for second in (CODE[2] * 9, CODE[1])]
    batch = collate(rows, source_length=48)
    assert batch["input_ids"].shape == (2, 48)
    logits = model(**batch).logits
    assert_close(model(**collate(rows[1:], source_length=48)).logits, logits[1:], **CLOSE)
    late = batch["code_graph"].clone()
    late[(late[..., 0] == 3) & (late[..., 1] > 26)] = 0
    assert not torch.equal(model(**{**batch, "code_graph": late}).logits[0], logits[0])


def test_a_missing_or_foreign_graph_is_an_error(tmp_path):
    model, collate = loaded("bart", tmp_path)
    batch = collate([{"source": code, "target": "x"} for code in CODE[:2]])
    bare = {"input_ids": batch["input_ids"]}
    for call in (
        model.generate,
        model.get_encoder(),
        lambda **inputs: model(**inputs, labels=batch["labels"]),
    ):
        with pytest.raises(InputError, match="no `code_graph`"):
            call(**bare)
    for change in ({"code_graph": batch["code_graph"].flip(0)}, {"input_ids": batch["input_ids"][:, :4]}):
        with pytest.raises(InputError, match="does not describe"):
            model(**{**batch, **change})
    with pytest.raises(InputError, match="without its graph"):
        model.get_encoder().layers[0](torch.zeros(1, 2, model.config.d_model, device=DEVICE), None)
    with pytest.raises(InputError, match="no prefix"):
        initialize_prefix(model, tiny_tokenizer(), CODE, "java")
    with model.disable_adapter():
        assert model.generate(**bare, max_new_tokens=1).shape == (2, 2)


def test_threads_that_share_a_model_do_not_mix_graphs(tmp_path):
    model, collate = loaded("bart", tmp_path)
    batches = [collate([code]) for code in CODE[:3]]
    expected = [first_scores(model, batch) for batch in batches]
    # Every thread has its states before any goes on to use them.
    barrier = threading.Barrier(len(batches), timeout=60)
    model.get_encoder().layernorm_embedding.register_forward_hook(lambda *_: (barrier.wait(), None)[1])
    with ThreadPoolExecutor(len(batches)) as pool:
        assert_close(list(pool.map(lambda batch: first_scores(model, batch), batches)), expected)


@pytest.mark.parametrize("as_dataset", [list, datasets.Dataset.from_list], ids=["list", "datasets"])
def test_a_stock_trainer_takes_rows_of_raw_code(as_dataset, tmp_path):
    base, tokenizer = load_backbone(save_tiny("bart", tmp_path / "bart", init_std=0.2), SEQ2SEQ)
    model = get_peft_model(base, plus_config(base, SEQ2SEQ, gnn_width=16))
    rows = as_dataset([{"source": code, "target": "sum", "id": 7} for code in CODE])
    arguments = transformers.Seq2SeqTrainingArguments(
        str(tmp_path), max_steps=8, learning_rate=0.02, predict_with_generate=True, use_cpu=DEVICE == "cpu"
    )
    trainer = transformers.Seq2SeqTrainer(model, arguments, GraphCollator(tokenizer, "java"), rows, rows)
    before = trainer.evaluate(max_length=4)["eval_loss"]
    trainer.train()
    result = trainer.predict(rows, num_beams=2, max_length=4)
    assert result.metrics["test_loss"] < before - 0.05
    assert len(result.predictions) == len(CODE)


@pytest.mark.parametrize(("family", "task"), ONE_OF_EACH_FAMILY)
def test_every_site_is_reached(family, task):
    found = gradients(adapted(family, task, "pass-tuning-input"), task)
    (projection,) = [gradient for name, gradient in found.items() if name.endswith(".projection")]
    assert len(projection) == 1 + 2 * (2 if task == SEQ2SEQ else 1)
    assert projection.flatten(1).any(1).all()


def test_the_graph_is_read_once_for_each_stack_in_generation(tmp_path):
    model, collate = loaded("bart", tmp_path)
    (encoder,) = [module for module in model.modules() if type(module).__name__ == "InputEncoder"]
    rows = []
    encoder.register_forward_hook(lambda _, __, states: rows.append(len(states)))
    first_scores(model, collate(CODE[:2]), num_beams=4)
    assert rows == [2, 2]


def test_dgl_and_torch_agree_on_a_batch(tmp_path):
    pytest.importorskip("dgl")
    if DEVICE != "cpu":
        pytest.skip("DGL from PyPI serves only the CPU")
    results = []
    for backend in ("dgl", "torch"):
        model, collate = loaded("bart", tmp_path / backend, graph_backend=backend)
        loss = model(**collate([{"source": code, "target": "x"} for code in CODE])).loss
        loss.backward()
        results.append((loss, [parameter.grad for parameter in trainable(model).values()]))
    assert_close(*results, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("reentrant", [False, True])
def test_adapters_of_either_kind_share_a_model(reentrant, tmp_path):
    family, task = GENERATORS[1]
    model = adapted(family, task, "pass-tuning-plus")
    plus = output(model, task)
    model.add_adapter("exemplar", PassTuningConfig(task_type=task, gnn_width=16, lora_rank=3))
    assert torch.equal(output(model, task), plus)
    model.base_model.set_adapter(["default", "exemplar"])
    expected = gradients(disturb(model).train(), task)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_close(gradients(model, task), expected, atol=1e-5, rtol=1e-3)

    model.eval().set_adapter("exemplar")
    exemplar = output(model, task)
    model.save_pretrained(tmp_path)
    assert torch.equal(
        output(PeftModel.from_pretrained(backbone(family, task), tmp_path / "exemplar"), task), exemplar
    )
    model.set_adapter("default")
    model.delete_adapter("default")
    assert torch.equal(output(model, task), exemplar)
    assert type(model.unload()) is transformers.BartForConditionalGeneration


def test_the_lora_part_merges_and_unmerges():
    family, task = GENERATORS[0]
    model = adapted(family, task, "pass-tuning-plus")
    expected, weight = output(model, task), model.get_encoder().block[0].layer[0].SelfAttention.q.weight
    original = weight.clone()
    model.merge_adapter()
    assert not torch.allclose(weight, original)
    assert_close(output(model, task), expected, **CLOSE)
    assert_close(output(model.unload(), task), output(backbone(family, task), task), **CLOSE)
    with pytest.raises(InputError, match="no LoRA part"):
        adapted(family, task, "pass-tuning-input").merge_adapter()


def test_the_backbone_keeps_its_name_and_pickles():
    family, task = GENERATORS[1]
    base = backbone(family, task)
    model = get_peft_model(base, method_config("pass-tuning-plus", base, task)).eval()
    assert isinstance(base, transformers.BartForConditionalGeneration)
    assert type(base).__name__ == "BartForConditionalGeneration"
    assert torch.equal(output(pickle.loads(pickle.dumps(base)), task), output(model, task))


@pytest.mark.parametrize("graph", ["input", "exemplar"])
@pytest.mark.parametrize(
    ("config", "task"),
    [
        (transformers.T5Config(d_model=768, d_ff=3072, num_layers=12, num_heads=12), SEQ2SEQ),
        (transformers.PLBartConfig(), SEQ2SEQ),
        (transformers.RobertaConfig(), "SEQ_CLS"),
    ],
    ids=["codet5-base", "plbart-base", "unixcoder-base"],
)
def test_the_recipe_is_no_larger_than_lora_and_not_much_smaller(config, task, graph):
    def size(recipe):
        auto = (
            transformers.AutoModelForSeq2SeqLM
            if task == SEQ2SEQ
            else transformers.AutoModelForSequenceClassification
        )
        with torch.device("meta"):
            model = auto.from_config(config)
        return get_peft_model(model, recipe(model), low_cpu_mem_usage=True).get_nb_trainable_parameters()[0]

    lora = size(lambda model: lora_config(model, task))
    assert 0.85 * lora < size(lambda model: plus_config(model, task, graph=graph)) <= lora


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "llama"])
def test_a_loss_outside_the_model_gets_the_same_logits_or_an_error(family, tmp_path):
    model, collate = loaded(family, tmp_path)
    rows = [{"source": code, "target": "return a;"} for code in CODE[:2]]
    plain, shifted = collate(rows), collate(rows, model=model)
    expected = model(**plain).logits
    with pytest.raises(InputError, match="does not describe"):
        model(**{**plain, "code_graph": plain["code_graph"].flip(0)})
    del plain["labels"], shifted["labels"]
    assert_close(model(**shifted).logits, expected)
    with pytest.raises(InputError, match="model=model"):
        model(**plain)


def test_a_dispatched_model_takes_graphs(tmp_path):
    base, tokenizer = load_backbone(save_tiny("bart", tmp_path), SEQ2SEQ)
    add_hook_to_module(base, ModelHook())  # as a device map does
    model = get_peft_model(base, PassTuningConfig(task_type=SEQ2SEQ, graph="input"))
    assert model.generate(**GraphCollator(tokenizer, "java")(CODE[:1]), max_new_tokens=1).shape == (1, 2)
    assert "code_graph" not in inspect.signature(model.unload().forward).parameters

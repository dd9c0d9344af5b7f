"""`speed_up` against the plain model, which is the reference for every saving."""

import copy
import pickle

import peft
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode

from peft_struct import speed_up
from peft_struct.backbones.roberta_seq2seq import RobertaWithDecoder, UniXcoderSeq2Seq
from peft_struct.methods.host import HostCopies
from peft_struct.methods.pass_tuning.exemplar import Exemplar
from peft_struct.methods.upstream import enable_checkpointing
from peft_struct.speed import logits
from peft_struct.speed.kernels import CpuKernels
from tests.methods.models import (
    CLASSIFIERS,
    DEVICE,
    EOS,
    GENERATORS,
    METHODS,
    ONE_OF_EACH_FAMILY,
    VOCABULARY,
    adapted,
    backbone,
    batch,
    disturb,
    fitted,
    method_config,
    output,
    over,
    trainable,
)

T5, BART, PLBART, LLAMA = GENERATORS
OTHERS = [("mbart", "SEQ_2_SEQ_LM"), ("bert", "SEQ_CLS"), ("qwen3", "CAUSAL_LM"), ("mistral", "CAUSAL_LM")]
OTHERS += [("starcoder2", "CAUSAL_LM"), ("phi3", "CAUSAL_LM")]


def ragged(model, task):
    inputs = batch(task, lengths=(9, 4, 6), labels=True)
    if task == "SEQ_2_SEQ_LM":
        inputs["labels"][1, 3:] = -100
        inputs["labels"][2, 2:] = -100
    return fitted(model, inputs)


def step(model, inputs, loss_of=lambda output: output.loss):
    model.train().zero_grad()
    loss = loss_of(model(**inputs))
    loss.backward()
    return {"loss": loss.detach(), **{name: each.grad for name, each in trainable(model).items()}}


def assert_same(plain, inputs, **options):
    fast = speed_up(copy.deepcopy(plain))
    torch.testing.assert_close(
        step(fast, inputs, **options), step(plain, inputs, **options), atol=2e-5, rtol=2e-4
    )
    return fast


def tokens_seen(model, inputs):
    """The rows and columns of what each stack's last feed-forward layer gets."""
    shapes = []
    hooks = [
        module.register_forward_pre_hook(lambda _, args: shapes.append(tuple(args[0].shape[:2])))
        for path, module in model.named_modules()
        if ".1." in path.removesuffix(".1.DenseReluDense.wo")
        and path.endswith((".wo", ".fc2", ".down_proj", ".c_proj", "intermediate.dense"))
    ]
    step(model, inputs)
    for hook in hooks:
        hook.remove()
    return shapes


@over(GENERATORS + CLASSIFIERS + OTHERS, [*METHODS, "full"])
def test_loss_and_gradients_are_the_plain_models_with_no_work_on_padding(family, task, method):
    plain = backbone(family, task, sliding_window=None)
    plain = plain if method == "full" else adapted(family, task, method, plain)
    inputs = ragged(plain, task)
    fast = assert_same(plain, inputs)
    decoder = [(1, 5 + 3 + 2 if task == "SEQ_2_SEQ_LM" else 27)] * plain.config.is_encoder_decoder
    assert tokens_seen(fast, inputs) == [(1, 9 + 4 + 6), *decoder]


@over(ONE_OF_EACH_FAMILY, ["lora", "pass-tuning", "pass-tuning-plus"])
@pytest.mark.parametrize("setup", ["eager", "checkpoints", "reentrant", "no padding", "holes"])
def test_other_setups_are_exact_too(family, task, method, setup):
    plain = adapted(family, task, method, backbone(family, task, "eager" if setup == "eager" else "sdpa"))
    inputs = fitted(plain, batch(task, (6, 6), labels=True)) if setup == "no padding" else ragged(plain, task)
    if setup == "holes":
        inputs["attention_mask"][0, 1] = 0
    if setup in ("checkpoints", "reentrant"):
        enable = (
            getattr(plain, "activation_checkpointing_enable", None) or plain.gradient_checkpointing_enable
        )
        enable({"use_reentrant": setup == "reentrant"})
    assert_same(plain, inputs)


@over(ONE_OF_EACH_FAMILY, ["lora", "pass-tuning", "pass-tuning-plus", "full"])
def test_in_bfloat16_gradients_are_as_near_to_the_true_ones_as_the_plain_models(family, task, method):
    # In so small a model, one ReLU that rounds to the other side of 0 would outweigh all else.
    plain = backbone(family, task, **({"feed_forward_proj": "gated-gelu"} if family == "t5" else {}))
    plain = plain if method == "full" else adapted(family, task, method, plain)
    inputs = ragged(plain, task)

    def flat(model):
        return torch.cat([each.flatten() for each in step(model, inputs).values() if each is not None])

    true, fast = flat(plain), speed_up(copy.deepcopy(plain))
    for model in (plain, fast):
        model.forward = torch.autocast(DEVICE, torch.bfloat16)(model.forward)
    assert 0 < (flat(fast) - true).norm() < 2 * (flat(plain) - true).norm()


@pytest.mark.parametrize(
    ("case", "changes", "arguments"),
    [
        (LLAMA, {}, lambda inputs: {"labels": inputs["input_ids"]}),  # the loss reads padding
        (LLAMA, {}, lambda inputs: {"attention_mask": None}),
        (LLAMA, {}, lambda inputs: {"output_hidden_states": True}),
        (("mistral", "CAUSAL_LM"), {"sliding_window": 3}, lambda inputs: {}),
        (BART, {"encoder_layerdrop": 1e-9}, lambda inputs: {}),
        (T5, {}, lambda inputs: {"decoder_attention_mask": inputs["labels"] % 2 == 0}),
        (T5, {}, lambda inputs: {"use_cache": True}),
    ],
)
def test_a_call_that_needs_its_padding_keeps_it(case, changes, arguments):
    plain = adapted(*case, "lora", backbone(*case, **changes))
    inputs = ragged(plain, case[1])
    inputs |= arguments(inputs)
    assert tokens_seen(assert_same(plain, inputs), inputs)[0] == (3, 9)


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(use_dora=True, target_modules=["q", "v"]),
        peft.LoraConfig(use_rslora=True, target_modules=["q", "lm_head"], modules_to_save=["wo"]),
        peft.IA3Config(),
        peft.PromptTuningConfig(num_virtual_tokens=3, num_transformer_submodules=1),
        peft.PrefixTuningConfig(num_virtual_tokens=3, token_dim=12),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pefts_other_methods(config):
    config.task_type = "SEQ_2_SEQ_LM"
    plain = disturb(peft.get_peft_model(backbone(*T5), config))
    assert_same(plain, ragged(plain, T5[1]))


@pytest.mark.parametrize("kind", [RobertaWithDecoder, UniXcoderSeq2Seq])
@pytest.mark.parametrize("method", ["pass-tuning", "pass-tuning-plus"])
def test_robertas_generators(kind, method):
    config = backbone("roberta", "FEATURE_EXTRACTION").config
    config.decoder_start_token_id = EOS
    plain = adapted("roberta", T5[1], method, kind(config).to(DEVICE))
    inputs = ragged(plain, T5[1])
    assert "computed" not in vars(assert_same(plain, inputs)(**inputs).logits)


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_an_unknown_architecture_gets_the_savings_that_fit(family):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=VOCABULARY, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **sizes
    )
    plain = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").to(DEVICE)
    assert_same(plain, ragged(plain, "CAUSAL_LM"))


class Widest(TorchDispatchMode):
    """The most tokens that any tensor had logits for."""

    tokens = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if type(result) is torch.Tensor and not result.is_meta and result.shape[-1:] == (VOCABULARY,):
            self.tokens = max(self.tokens, result.numel() // VOCABULARY)
        return result


@pytest.mark.parametrize(("family", "task"), GENERATORS)
def test_logits_exist_for_a_few_tokens_at_a_time(family, task, monkeypatch):
    monkeypatch.setattr(logits, "_CHUNK_LOGITS", {DEVICE: 1})
    plain = adapted(family, task, "lora")
    if hasattr(plain, "final_logits_bias"):
        plain.final_logits_bias.normal_()
    inputs = batch(task, (9,) * 60, labels=True)
    fast = assert_same(plain, inputs)
    with Widest() as widest:
        step(fast, inputs)
    assert 0 < widest.tokens <= 128


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        return 2 * values

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


@pytest.mark.parametrize(
    "use",
    [
        lambda scores, labels: cross_entropy(scores.flatten(0, 1), labels.flatten(), label_smoothing=0.1),
        lambda scores, labels: cross_entropy(scores.flatten(0, 1), labels.flatten(), reduction="none").sum(),
        lambda scores, labels: cross_entropy(scores.view(-1, VOCABULARY), labels.view(-1), reduction="sum"),
        lambda scores, labels: cross_entropy(scores.div_(2).flatten(0, 1), labels.flatten()),
        lambda scores, labels: cross_entropy(scores.transpose(1, 2), labels),
        lambda scores, labels: Doubled.apply(scores)[labels >= 0].sin().mean(),
        lambda scores, labels: scores[:, 0].softmax(-1).square().sum(),
    ],
)
def test_a_users_own_loss_can_read_the_logits(use):
    plain = adapted(*BART, "lora")
    inputs = ragged(plain, BART[1])
    assert_same(plain, inputs, loss_of=lambda output: use(output.logits, inputs["labels"]))


@over(ONE_OF_EACH_FAMILY, ["lora", "pass-tuning", "pass-tuning-plus"])
def test_evaluation_saving_and_copying_are_as_they_were(family, task, method, tmp_path):
    plain = adapted(family, task, method)
    inputs = ragged(plain, task)
    fast = speed_up(assert_same(plain, inputs))
    torch.testing.assert_close(output(fast.eval(), task), output(plain.eval(), task), atol=0, rtol=0)
    for name, model in (("plain", plain), ("fast", fast)):
        model.save_pretrained(tmp_path / name)
    weights = [(tmp_path / name / "adapter_model.safetensors").read_bytes() for name in ("plain", "fast")]
    assert weights[0] == weights[1]
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        torch.testing.assert_close(step(twin, inputs), step(fast, inputs))
        assert tokens_seen(twin, inputs)[0] == (1, 19)


@pytest.mark.parametrize("method", ["pass-tuning", "pass-tuning-plus"])
def test_an_adapter_can_be_added_and_unloaded_afterwards(method):
    models = [backbone(*T5), speed_up(backbone(*T5))]
    step(models[1], ragged(models[1], T5[1]))
    plain, fast = (adapted(*T5, method, model) for model in models)
    inputs = ragged(plain, T5[1])
    torch.testing.assert_close(step(fast, inputs), step(plain, inputs), atol=2e-5, rtol=2e-4)
    plain, fast = (model.unload().requires_grad_() for model in (plain, fast))
    inputs.pop("code_graph", None)
    torch.testing.assert_close(step(fast, inputs), step(plain, inputs), atol=2e-5, rtol=2e-4)


@pytest.mark.parametrize("case", [T5, LLAMA])
@pytest.mark.parametrize("options", [{"gradient_accumulation_steps": 2}, {"label_smoothing_factor": 0.1}])
def test_a_stock_trainer_takes_the_same_steps(case, options, tmp_path):
    def trained(model):
        inputs = ragged(model, case[1])
        if case is T5:
            inputs["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(inputs["labels"])
        rows = [{name: each[row].cpu() for name, each in inputs.items()} for row in (0, 1, 2, 1)]
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=3, per_device_train_batch_size=2, optim="sgd", learning_rate=0.5,
            use_cpu=DEVICE == "cpu", save_strategy="no", report_to="none", **options,
        )  # fmt: skip
        loss = transformers.Trainer(model, arguments, train_dataset=rows).train().training_loss
        return loss, trainable(model)

    plain, fast = trained(adapted(*case, "lora")), trained(speed_up(adapted(*case, "lora")))
    torch.testing.assert_close(fast, plain, atol=2e-5, rtol=2e-4)


def test_checkpointing_repeats_the_dropout():
    model = speed_up(adapted(*T5, "lora", backbone(*T5, dropout_rate=0.3)))
    inputs, results = ragged(model, T5[1]), []
    for seed, checkpoints in ((1, False), (0, False), (0, True)):
        if checkpoints:
            enable_checkpointing(model)
        torch.manual_seed(seed)
        results.append(step(model, inputs))
    assert results[0]["loss"] != results[1]["loss"]
    torch.testing.assert_close(results[1], results[2])


@over([*ONE_OF_EACH_FAMILY, CLASSIFIERS[3]], ["lora", "pass-tuning", "pass-tuning-plus"])
def test_a_step_reads_from_its_device_once(family, task, method, monkeypatch):
    """The meta device holds no values, so whatever would wait for a GPU fails on it."""
    model = speed_up(adapted(family, task, method))
    inputs, reads = {name: each.cpu() for name, each in ragged(model, task).items()}, set()
    on_device = {name: each.to("meta") for name, each in inputs.items()}

    def copies(host):
        reads.add(host)
        return {id(on_device[name]): each for name, each in inputs.items()}

    autocast = torch.autocast
    monkeypatch.setattr(HostCopies, "_copies", property(copies))
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)
    monkeypatch.setattr(torch, "autocast", lambda device, **options: autocast("cpu", **options))
    assert all(each.is_meta for each in step(model.to("meta"), on_device).values())
    assert len(reads) == 1


def test_tensors_come_from_the_device_whole():
    tensors = [torch.arange(6).view(2, 3).to(DEVICE), torch.tensor([[True], [False]], device=DEVICE)]
    host = HostCopies({})
    host._tensors = tensors
    assert [host.of(each).tolist() for each in tensors] == [[[0, 1, 2], [3, 4, 5]], [[1], [0]]]


@pytest.mark.parametrize("gnn", ["gat", "gcn"])
def test_the_exemplars_unused_room_changes_nothing(gnn, monkeypatch):
    config = method_config("pass-tuning", None, T5[1])
    config.gnn = gnn
    model = disturb(peft.get_peft_model(backbone(*T5), config))
    trimmed = step(model, ragged(model, T5[1]))
    monkeypatch.setattr(Exemplar, "forward", Exemplar.with_room)
    torch.testing.assert_close(step(model, ragged(model, T5[1])), trimmed)


def test_a_query_that_sees_nothing_gets_zeros_under_the_cpus_attention():
    plain = adapted(*LLAMA, "lora", backbone(*LLAMA, attention_dropout=1e-9))
    inputs = ragged(plain, LLAMA[1])
    assert_same(
        plain, inputs | {"labels": inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)}
    )


@pytest.mark.parametrize("how", ["embeddings", "another padding token", "padded on the left"])
def test_a_classifier_that_pools_padding_keeps_it(how):
    plain = adapted("roberta" if "left" in how else "llama", "SEQ_CLS", "lora")
    inputs = ragged(plain, "SEQ_CLS")
    if how == "embeddings":
        inputs["inputs_embeds"] = plain.get_input_embeddings()(inputs.pop("input_ids"))
    elif how == "another padding token":
        plain.config.pad_token_id = 0
    else:
        inputs |= {name: inputs[name].flip(1) for name in ("input_ids", "attention_mask")}
    assert_same(plain, inputs)


@pytest.mark.parametrize("how", ["hook", "encoder in evaluation mode", "layer removed"])
def test_a_model_that_was_changed_afterwards_keeps_its_padding(how):
    plain, fast = backbone(*BART).train(), speed_up(backbone(*BART)).train()
    inputs, results = ragged(plain, BART[1]), []
    for model in (plain, fast):
        encoder, seen = model.get_encoder(), []
        if how == "hook":
            encoder.layers[0].register_forward_hook(lambda _, args, output, seen=seen: seen.append(output))
        elif how == "layer removed":
            del encoder.layers[1]
        else:
            encoder.eval()
        results.append([model(**inputs).loss, *seen])
    torch.testing.assert_close(*results)


def test_a_users_own_forward_keeps_its_padding_and_all_its_targets():
    class Twice(transformers.LlamaForCausalLM):
        def forward(self, input_ids, attention_mask, labels):
            output = super().forward(input_ids, attention_mask, labels=labels)
            output.loss = output.loss + cross_entropy(output.logits.flatten(0, 1), input_ids.flatten())
            return output

    plain = Twice(backbone(*LLAMA).config).to(DEVICE)
    assert_same(plain, ragged(plain, LLAMA[1]))


def test_logits_are_those_of_their_forward_pass_after_the_head_has_moved():
    plain, fast = backbone(*LLAMA).train(), speed_up(backbone(*LLAMA)).train()
    inputs = batch(LLAMA[1], (6, 6), labels=True)
    result = fast(**inputs)
    fast.lm_head.weight.data.add_(1)
    torch.testing.assert_close(result.logits[:], plain(**inputs).logits)


def test_second_derivatives_and_a_negative_label_are_errors():
    model = speed_up(adapted(*LLAMA, "lora")).train()
    inputs = ragged(model, LLAMA[1])
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(model(**inputs).loss, list(trainable(model).values()), create_graph=True)
    if DEVICE == "cpu":  # a GPU would stay broken
        inputs["labels"][0, -1] = -1
        with pytest.raises(RuntimeError, match="out of bounds"):
            model(**inputs)


def test_t5_loaded_in_float16(tmp_path):
    backbone(*T5).save_pretrained(tmp_path)
    plain = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path, dtype=torch.float16).to(DEVICE)
    inputs = ragged(plain, T5[1])
    fast = speed_up(copy.deepcopy(plain))
    assert step(fast, inputs)["loss"].item() == pytest.approx(step(plain, inputs)["loss"].item(), rel=1e-2)


def test_a_replica_of_data_parallel_has_no_parameters_of_its_own():
    def replica(module):
        twin = module._replicate_for_data_parallel()
        twin._modules = {name: replica(child) for name, child in module._modules.items()}
        vars(twin).update(
            {name: None if each is None else each * 1 for name, each in module._parameters.items()}
        )
        return twin

    plain = backbone(*LLAMA).train()
    inputs = ragged(plain, LLAMA[1])
    torch.testing.assert_close(replica(speed_up(copy.deepcopy(plain)))(**inputs).loss, plain(**inputs).loss)


@pytest.mark.parametrize(
    ("case", "field"), [(BART, "logits"), (LLAMA, "logits"), (T5, "encoder_last_hidden_state")]
)
def test_a_loss_that_reads_padding_is_an_error_with_a_way_out(case, field):
    plain = adapted(*case, "lora").cpu()  # on a GPU, the error would end the process's use of it
    inputs = {name: each.cpu() for name, each in ragged(plain, case[1]).items()}

    def unmasked(output):
        return output.loss + output[field].sin().mean()

    with pytest.raises(RuntimeError, match=r"padding.*output_hidden_states"):
        step(speed_up(copy.deepcopy(plain)), inputs, unmasked)
    assert_same(plain, inputs | {"output_hidden_states": True}, loss_of=unmasked)


def operations(loss):
    """The names of the nodes in its graph."""
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (following for following, _ in node.next_functions)
    return {node.name() for node in seen}


def test_the_long_spelling_of_gelu_becomes_one_operation():
    plain = adapted(*T5, "lora", backbone(*T5, feed_forward_proj="gated-gelu"))
    inputs = ragged(plain, T5[1])
    ours, theirs = (operations(each.train()(**inputs).loss) for each in (assert_same(plain, inputs), plain))
    assert "GeluBackward0" in ours - theirs
    assert "TanhBackward0" in theirs - ours


def test_t5s_relu_is_fused_with_its_dropout_unless_that_is_watched_or_off():
    plain = backbone(*T5, dropout_rate=0.25).train()
    fast, states = speed_up(copy.deepcopy(plain)), torch.randn(3, 5, plain.config.d_model, device=DEVICE)

    def run(model):
        torch.manual_seed(0)
        inputs = states.clone().requires_grad_()
        with CpuKernels():
            found = model.encoder.block[0].layer[1].DenseReluDense(inputs)
        return (
            "_ReluDropoutBackward" in operations(found),
            found,
            torch.autograd.grad(found.sin().sum(), inputs),
        )

    torch.testing.assert_close(run(fast), (True, *run(plain)[1:]))
    ours, theirs = (each.encoder.block[0].layer[1].DenseReluDense for each in (fast, plain))
    with ours.act.register_forward_hook(lambda *_: None):
        torch.testing.assert_close(run(fast), run(plain))
    ours.dropout.eval()
    theirs.dropout.eval()
    torch.testing.assert_close(run(fast), run(plain))

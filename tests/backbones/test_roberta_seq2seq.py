import json

import pytest
import torch
from peft import PeftModel, get_peft_model
from peft.import_utils import get_transformers_cache_name
from transformers import DataCollatorForSeq2Seq, RobertaModel, Seq2SeqTrainer, Seq2SeqTrainingArguments

import peft_struct
from peft_struct import InputError, load_backbone
from tests.tiny import save_tiny

TASK = "SEQ_2_SEQ_LM"
SOURCES = ["int size() { return count; }", "x"]
TARGETS = ["size", "return a + b;"]


@pytest.fixture(scope="module", params=["roberta", "unixcoder"])
def folder(request, tmp_path_factory):
    # At the usual scale a random model all but ignores its input, and a wrong mask would go unseen.
    return save_tiny(request.param, tmp_path_factory.mktemp(request.param), initializer_range=0.4)


def load(folder, **options):
    torch.manual_seed(0)
    return load_backbone(folder, TASK, **options)


def encode(tokenizer, sources=SOURCES, targets=TARGETS):
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    return batch


def assert_generation_is_consistent(model, tokenizer):
    def generate(sources, **options):
        inputs = tokenizer(sources, padding=True, return_tensors="pt")
        options |= {"min_new_tokens": 5, "max_new_tokens": 5, "output_logits": True}
        output = model.generate(**inputs, return_dict_in_generate=True, **options)
        # Tokens alone would say little: a random model tends to repeat one.
        return output.sequences, torch.stack(output.logits, dim=1)

    for beams in (1, 3):
        tokens, logits = generate(SOURCES, num_beams=beams)
        uncached = generate(SOURCES, num_beams=beams, use_cache=False)
        alone = generate(SOURCES[1:], num_beams=beams)
        torch.testing.assert_close(uncached, (tokens, logits), atol=1e-4, rtol=0)
        torch.testing.assert_close(alone, (tokens[1:], logits[beams:]), atol=1e-4, rtol=0)
        assert (logits[0] - logits[beams]).abs().max() > 0.1


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_padding_and_the_cache_change_nothing(attention, folder):
    model, tokenizer = load(folder, attn_implementation=attention)
    assert_generation_is_consistent(model, tokenizer)
    together = model(**encode(tokenizer)).logits
    for side in ("right", "left"):
        inputs = tokenizer(SOURCES, padding=True, padding_side=side, return_tensors="pt")
        padded = model(inputs["input_ids"], labels=encode(tokenizer)["labels"]).logits
        torch.testing.assert_close(padded, together, atol=1e-4, rtol=1e-4)
    alone = model(**encode(tokenizer, SOURCES[1:], TARGETS[1:])).logits
    torch.testing.assert_close(together[1:], alone, atol=1e-4, rtol=1e-4)


def test_a_target_token_is_hidden_from_the_ones_before_it(folder):
    model, tokenizer = load(folder)
    first, second = model(**encode(tokenizer, ["x", "x"], ["@#@", "@$@"])).logits
    seen_from = len(first) - 2
    torch.testing.assert_close(first[:seen_from], second[:seen_from])
    assert not torch.allclose(first[seen_from], second[seen_from])


def test_the_encoder_is_the_stock_pretrained_model(folder):
    model, tokenizer = load(folder)
    inputs = tokenizer(SOURCES, padding=True, return_tensors="pt")
    assert type(model.get_encoder()) is RobertaModel
    assert torch.equal(model.get_encoder()(**inputs)[0], RobertaModel.from_pretrained(folder)(**inputs)[0])


def test_unixcoder_equals_the_authors_two_passes(tmp_path):
    model, tokenizer = load(save_tiny("unixcoder", tmp_path, initializer_range=0.4))
    batch = encode(tokenizer, SOURCES[:1], TARGETS[1:])
    source, start = batch["input_ids"], tokenizer.convert_tokens_to_ids("<mask0>")
    stock, name = RobertaModel.from_pretrained(tmp_path, is_decoder=True), get_transformers_cache_name()
    both_ways = torch.zeros(1, 1, source.shape[1], source.shape[1])
    cache = stock(source, attention_mask=both_ways, use_cache=True)[name]
    states = stock(torch.tensor([[start, *batch["labels"][0, :-1]]]), **{name: cache}).last_hidden_state
    expected = states @ stock.get_input_embeddings().weight.T
    torch.testing.assert_close(model(**batch).logits, expected, atol=1e-4, rtol=1e-4)


def test_the_fresh_decoder_has_six_layers_and_no_embeddings(checkpoint):
    model, _ = load(checkpoint("roberta"))
    (decoder,) = (model.get_submodule(name) for name in model.fresh_modules)
    assert len(decoder.stack.layer) == 6
    assert not any(model.config.vocab_size in weight.shape for weight in decoder.parameters())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradients(reentrant, folder):
    def gradients(checkpointing):
        model, tokenizer = load(folder)
        if checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        model.train()(**encode(tokenizer)).loss.backward()
        return {name: weight.grad for name, weight in model.named_parameters()}

    plain = gradients(False)
    assert all(gradient is not None for gradient in plain.values())
    torch.testing.assert_close(gradients(True), plain, atol=1e-4, rtol=1e-4)


def test_bfloat16_weights_and_autocast(folder):
    model, tokenizer = load(folder)
    batch = encode(tokenizer)
    expected = model(**batch).loss
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model(**batch).loss, expected, atol=0, rtol=0.05)
    torch.testing.assert_close(model.bfloat16()(**batch).loss, expected, atol=0, rtol=0.05)


def test_unknown_arguments_reach_the_encoder(folder):
    model, tokenizer = load(folder)
    seen = []
    model.roberta.register_forward_pre_hook(
        lambda _, args, kwargs: seen.append(kwargs["graph"]), with_kwargs=True
    )
    model(**encode(tokenizer), graph="passed")
    assert seen == ["passed"]


def test_too_long_a_target_is_refused_in_words(folder):
    model, _ = load(folder)
    with pytest.raises(InputError, match="do not fit"):
        model(torch.tensor([[0, 9, 2]]), labels=torch.full((1, 1024), 9))


def test_a_newer_format_is_refused(folder, tmp_path):
    for part in load(folder):
        part.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["peft_struct_format_version"] += 1
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="format version 2"):
        load(tmp_path)


def make_trainer(model, tokenizer, folder, batch_size=2, **settings):
    arguments = Seq2SeqTrainingArguments(
        folder,
        per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=2 // batch_size,
        predict_with_generate=True,
        generation_max_length=6,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
        **settings,
    )
    rows = [
        dict(tokenizer(source, text_target=target)) for source, target in zip(SOURCES, TARGETS, strict=True)
    ]
    collator = DataCollatorForSeq2Seq(tokenizer, model)
    return Seq2SeqTrainer(model, arguments, collator, train_dataset=rows, processing_class=tokenizer)


def test_trainer_accumulates_to_the_loss_of_one_batch_and_predicts(folder, tmp_path):
    model, tokenizer = load(folder)
    expected = model(**encode(tokenizer)).loss.item()
    trainer = make_trainer(model, tokenizer, tmp_path, batch_size=1, max_steps=1)
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-4)
    predictions = trainer.predict(trainer.train_dataset).predictions
    inputs = tokenizer(SOURCES, padding=True, return_tensors="pt")
    assert predictions[:, :6].tolist() == model.generate(**inputs, max_length=6).tolist()


@pytest.mark.parametrize("method", ["pass-tuning", "lora"])
def test_an_adapter_trains_and_reloads(method, folder, tmp_path):
    model, tokenizer = load(folder)
    encoder = [(weight, weight.detach().clone()) for weight in model.roberta.parameters()]
    config = (
        peft_struct.lora_config(model, TASK)
        if method == "lora"
        else peft_struct.PassTuningConfig(task_type=TASK)
    )
    model = get_peft_model(model, config)
    batch = encode(tokenizer)
    untrained = model(**batch).loss
    make_trainer(
        model, tokenizer, tmp_path, max_steps=3, learning_rate=1e-3, gradient_checkpointing=True
    ).train()
    trained = model.eval()(**batch)
    assert trained.loss < untrained
    assert all(torch.equal(*pair) for pair in encoder)

    model.save_pretrained(tmp_path)
    # Not seeded, so a fresh decoder that was left out of the adapter would show.
    reloaded = PeftModel.from_pretrained(load_backbone(folder, TASK)[0], tmp_path)
    torch.testing.assert_close(reloaded(**batch).logits, trained.logits)
    assert_generation_is_consistent(reloaded, tokenizer)

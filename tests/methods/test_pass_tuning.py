"""The graph network, its two back ends, its ablations and its size."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
import transformers
from peft import get_peft_model
from torch.testing import assert_close

from peft_struct import InputError, PassTuningConfig, build_graph
from peft_struct.methods.pass_tuning import message_passing
from peft_struct.methods.pass_tuning.exemplar import Exemplar
from peft_struct.methods.pass_tuning.prefix_encoder import GraphPrefix
from tests.methods.models import AUTO_CLASSES, DEVICE, backbone, disturb, output, trainable

needs_dgl = pytest.mark.skipif(find_spec("dgl") is None, reason="install the [dgl] extra")
CODE = "def f(a, b):\n    c = a + b\n    if c:\n        return [c, a, (b, (1, (2, (3, 4))))]\n    return 0\n"


def encoder(code=None, **settings):
    torch.manual_seed(0)
    module = GraphPrefix(PassTuningConfig(**{"num_virtual_tokens": 8, **settings}), 3, 12, 16)
    if code:
        module.exemplar = exemplar(code, module.config)
    return disturb(module)


def exemplar(code, config):
    return Exemplar(build_graph(code, "python"), lambda leaf: torch.arange(16.0).add(leaf).sin(), config)


@needs_dgl
@pytest.mark.parametrize("gnn", ["gat", "gcn"])
def test_dgl_and_torch_give_equal_outputs_and_gradients(gnn):
    results = []
    for backend in ("dgl", "torch"):
        module = encoder(CODE, gnn=gnn, graph_backend=backend)
        prefix = module()
        prefix.sin().sum().backward()
        results.append((prefix, {name: parameter.grad for name, parameter in module.named_parameters()}))
    assert_close(*results, atol=1e-4, rtol=1e-4)


@needs_dgl
def test_auto_runs_dgls_kernels_on_the_cpu(monkeypatch):
    module, calls = encoder(), []
    module()
    ops = sys.modules["dgl"].ops
    kernel = ops.u_mul_e_sum
    monkeypatch.setattr(ops, "u_mul_e_sum", lambda *args: calls.append(1) or kernel(*args))
    module()
    assert len(calls) == module.config.gnn_layers


@needs_dgl
def test_dgl_prints_nothing_and_writes_nothing_to_the_home_folder(tmp_path):
    program = (
        "import runpy, sys, torch; module = runpy.run_path(sys.argv[1]);"
        "assert module['dgl_fault'](torch.device('cpu')) is None"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DGL")}
    command = [sys.executable, "-c", program, message_passing.__file__]
    done = subprocess.run(command, env=environment | {"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr, list(tmp_path.iterdir())) == (0, "", "", [])


@pytest.fixture
def broken_dgl(tmp_path, monkeypatch):
    (tmp_path / "dgl.py").write_text("raise FileNotFoundError('no graphbolt library for this torch')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "dgl", raising=False)
    message_passing.dgl_fault.cache_clear()
    yield
    message_passing.dgl_fault.cache_clear()


def test_with_a_dgl_that_fails_to_import_auto_works_and_dgl_says_why(broken_dgl):
    model = get_peft_model(backbone("t5", "SEQ_2_SEQ_LM"), PassTuningConfig(task_type="SEQ_2_SEQ_LM"))
    assert output(model, "SEQ_2_SEQ_LM").isfinite().all()
    with pytest.raises(InputError, match=r"DGL does not work.*graphbolt.*'auto'"):
        get_peft_model(backbone("t5", "SEQ_2_SEQ_LM"), PassTuningConfig(graph_backend="dgl"))


def test_edge_operations_by_hand():
    sources, targets = torch.tensor([[0, 1, 1], [0, 0, 1]], device=DEVICE)
    edges = message_passing.TorchEdges(sources, targets, 2)
    weights = edges.softmax(torch.tensor([[1.0], [3.0], [500.0]], device=DEVICE).log() + 200)
    assert weights.flatten().tolist() == pytest.approx([0.25, 0.75, 1], abs=1e-4)
    values = torch.tensor([[[4.0]], [[8.0]]], device=DEVICE)
    assert edges.aggregate(values, weights).flatten().tolist() == pytest.approx([7, 8], abs=1e-3)


def test_structure_reaches_the_prefix_unless_the_graph_is_a_chain_of_tokens():
    def prefix(code, graph):
        module = encoder(graph=graph)
        module.exemplar = Exemplar(build_graph(code, "python"), lambda leaf: torch.ones(16), module.config)
        return module()

    inside, after = "if a:\n    b\n    c\n", "if a:\n    b\nc\n"  # the same tokens
    assert not torch.allclose(prefix(inside, "exemplar"), prefix(after, "exemplar"), atol=1e-3)
    assert_close(prefix(inside, "tokens"), prefix(after, "tokens"))


@pytest.mark.parametrize("gnn", ["gat", "gcn"])
def test_dropping_far_nodes_changes_nothing(gnn):
    module = encoder(CODE, gnn=gnn, gnn_layers=2, num_virtual_tokens=4)
    kept, expected = len(module.exemplar()[0]), module()
    module.exemplar = exemplar(CODE, PassTuningConfig(gnn_layers=50, num_virtual_tokens=4))
    assert kept < len(module.exemplar()[0]) == len(build_graph(CODE, "python").tree)
    assert_close(module(), expected)


def test_a_huge_exemplar_is_cut_to_the_nodes_nearest_the_prefix():
    module = encoder("x = 1\n" * 1000)
    assert len(module.exemplar()[0]) == 8 + 512
    assert module().isfinite().all()


def test_a_short_exemplar_is_padded_with_distinct_positions():
    prefix = encoder("x = 1", num_virtual_tokens=64)()
    assert prefix.shape == (3, 2, 64, 12)
    assert len(prefix[0, 0].unique(dim=0)) == 64


@pytest.mark.parametrize(
    "settings",
    [{"num_virtual_tokens": 0}, {"gnn": "gin"}, {"graph": "ast"}, {"graph_backend": "pyg"}, {"gnn_heads": 5}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        PassTuningConfig(**settings)


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("codet5-base", "SEQ_2_SEQ_LM"),
        ("plbart-base", "SEQ_2_SEQ_LM"),
        ("unixcoder-base", "FEATURE_EXTRACTION"),
    ],
)
@pytest.mark.parametrize("length", [32, 64])
def test_defaults_train_under_one_percent(assets, name, task, length):
    config = transformers.AutoConfig.from_pretrained(assets / "checkpoints" / name)
    with torch.device("meta"):
        base = getattr(transformers, AUTO_CLASSES[task]).from_config(config)
    size = base.num_parameters()
    model = get_peft_model(base, PassTuningConfig(task_type=task, num_virtual_tokens=length))
    assert 0 < sum(parameter.numel() for parameter in trainable(model).values()) < size / 100

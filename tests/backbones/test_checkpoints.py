import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from peft_struct import InputError, load_backbone
from peft_struct.backbones import checkpoints
from peft_struct.backbones.checkpoints import ALIASES, locate
from tests.tiny import put_in_hub_cache


@pytest.fixture
def hub(monkeypatch):
    """A local stand-in for the Hub that answers every request with `hub.status`, or hangs up on None.

    Before that, it gives the statuses in `hub.first`.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            if status := server.first.pop() if server.first else server.status:
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

        def log_message(self, *args):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.first = [], []
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(checkpoints, "hf_hub_url", lambda name, file, revision: f"{address}/{name}/{file}")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("alias", "skeleton"),
    [
        ("codet5", "codet5-base"),
        ("codet5-small", "codet5-small"),
        ("plbart", "plbart-base"),
        ("unixcoder", "unixcoder-base"),
        ("graphcodebert", "graphcodebert-base"),
        ("CodeBERT", "codebert-base"),
    ],
)
def test_aliases_load_from_the_cache_offline(alias, skeleton, checkpoint, tmp_path):
    repo_id = ALIASES[alias.lower()]
    assert repo_id.endswith(skeleton)
    cache = put_in_hub_cache(checkpoint(skeleton), repo_id, tmp_path)
    model, tokenizer = load_backbone(alias, "SEQ_2_SEQ_LM", cache_dir=cache)
    assert model.name_or_path == repo_id
    assert len(tokenizer) == model.config.vocab_size


def test_an_uncached_model_offline_is_one_line(tmp_path):
    with pytest.raises(InputError, match=r"^cannot fetch uclanlp/plbart-base \(offline.*a folder[^\n]*$"):
        load_backbone("plbart", "SEQ_2_SEQ_LM", cache_dir=tmp_path)


@pytest.mark.parametrize(("status", "cause"), [(404, "no such model"), (None, "be reached")])
def test_the_hub_is_asked_once(status, cause, hub, tmp_path):
    hub.status = status
    with pytest.raises(InputError, match=f"cannot fetch uclanlp/plbart-base .*{cause}"):
        locate("plbart", cache_dir=tmp_path, token=False)
    assert hub.requests == ["/uclanlp/plbart-base/config.json"]


@pytest.mark.parametrize(("status", "cache_only"), [(200, False), (None, True)])
def test_the_cache_serves_when_the_hub_is_down(status, cache_only, hub, checkpoint, tmp_path):
    hub.status = status
    cache = put_in_hub_cache(checkpoint("bart"), "team/model", tmp_path)
    found = locate("team/model", cache_dir=cache, token=False)
    assert found.options.get("local_files_only", False) == cache_only


def test_a_relative_folder_is_recorded_as_absolute(checkpoint, monkeypatch):
    folder = checkpoint("bart")
    monkeypatch.chdir(folder.parent)
    assert locate(folder.name).name == str(folder.resolve())


def test_an_output_folder_named_like_an_alias_does_not_hide_it(checkpoint, tmp_path, monkeypatch):
    cache = put_in_hub_cache(checkpoint("plbart"), ALIASES["plbart"], tmp_path / "cache")
    (tmp_path / "plbart").mkdir()
    monkeypatch.chdir(tmp_path)
    assert locate("plbart", cache_dir=cache).name == ALIASES["plbart"]


def test_wrong_folders_are_named(tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        locate(tmp_path / "absent")
    with pytest.raises(InputError, match=r"it has no config\.json"):
        locate(tmp_path)
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="holds an adapter"):
        locate(tmp_path)


@pytest.mark.parametrize("busy", [429, 503])
def test_a_busy_hub_is_asked_again(busy, hub, tmp_path):
    hub.first, hub.status = [busy, busy], 200
    assert locate("plbart", cache_dir=tmp_path, token=False).name == ALIASES["plbart"]
    hub.status = busy
    with pytest.raises(InputError, match=f"the Hub answered {busy}"):
        locate("plbart", cache_dir=tmp_path, token=False)

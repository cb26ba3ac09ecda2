import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from lungkit.data import (
    ModelCard,
    ModelError,
    load_model,
    models,
    read_model_kind,
    recall_model,
    save_model,
)


def test_model_round_trips_and_wrong_kind_or_version_raises(tmp_path):
    card = ModelCard("lungs", "data", "command", scores={"dice": 0.9}, patients=["a"])
    save_model(path := tmp_path / "m.npz", {"w": np.arange(3)}, card)
    model = load_model("lungs", path)
    assert model.card == card
    assert model.arrays["w"].tolist() == [0, 1, 2]
    with pytest.raises(ModelError, match="not for ribs"):
        load_model("ribs", path)
    save_model(path, {}, replace(card, format_version=99))
    with pytest.raises(ModelError, match="newer"):
        load_model("lungs", path)
    np.savez(path, __card__=np.array({"needs": "pickle"}))
    with pytest.raises(ModelError, match="damaged"):
        load_model("lungs", path)


@pytest.mark.parametrize(
    "change",
    [
        lambda card: {key: card[key] for key in card if key != "kind"},
        lambda card: {key: card[key] for key in card if key != "format_version"},
        lambda card: card | {"extra": 1},
        lambda card: card | {"format_version": "1"},
        lambda card: card | {"patients": "ann"},
        lambda card: card | {"patients": [["ann"]]},
        lambda card: card | {"settings": None},
        lambda card: list(card),
    ],
)
def test_damaged_card_raises_model_error(tmp_path, change):
    card = change(asdict(ModelCard("lungs", "data", "command")))
    np.savez(path := tmp_path / "m.npz", __card__=json.dumps(card))
    with pytest.raises(ModelError, match=r"m\.npz is damaged"):
        load_model("lungs", path)


@pytest.mark.slow
def test_truncated_or_corrupt_model_raises_or_loads_intact(tmp_path):
    weights = np.random.default_rng(0).integers(0, 9, 300)
    save_model(path := tmp_path / "m.npz", {"w": weights}, ModelCard("lungs", "data", "command"))
    original = path.read_bytes()
    for offset in range(0, len(original), 3):
        for content in (
            original[:offset],
            original[:offset] + bytes([original[offset] ^ 0x55]) + original[offset + 1 :],
        ):
            path.write_bytes(content)
            try:
                assert np.array_equal(load_model("lungs", path).arrays["w"], weights)
            except ModelError as error:
                assert "m.npz is damaged" in str(error)


@pytest.mark.parametrize("arrays", [{}, {"w": np.ones(5)}, {"w": np.full(6, np.nan)}])
def test_missing_or_misshapen_array_raises_model_error(tmp_path, arrays):
    save_model(path := tmp_path / "m.npz", arrays, ModelCard("lungs", "data", "command"))
    with pytest.raises(ModelError, match=r"m\.npz is damaged"):
        recall_model("lungs", lambda model: model.arrays["w"].reshape(2, 3), path)


@pytest.mark.parametrize("path", ["missing.npz", "", 3])
def test_missing_model_file_raises_model_error(path):
    with pytest.raises(ModelError, match="model file"):
        recall_model("lungs", id, path)


def test_get_array_validates_the_shape_at_load_time(tmp_path):
    save_model(path := tmp_path / "m.npz", {"w": np.ones((2, 3))}, ModelCard("ribs", "", ""))
    assert read_model_kind(path) == "ribs"
    assert recall_model("ribs", lambda model: model.get_array("w", (None, 3)), path).sum() == 6
    with pytest.raises(ModelError, match=r"w has shape \(2, 3\), not \(None, 4\)"):
        recall_model("ribs", lambda model: model.get_array("w", (None, 4)), path)


def test_model_over_the_size_limit_raises(tmp_path, monkeypatch):
    save_model(path := tmp_path / "m.npz", {"w": np.zeros(10_000)}, ModelCard("lungs", "", ""))
    monkeypatch.setattr(models, "MAX_MODEL_BYTES", 50_000)
    assert path.stat().st_size < 50_000  # only the unpacked size is over the limit
    with pytest.raises(ModelError, match="over the limit of 50,000 bytes"):
        load_model("lungs", path)

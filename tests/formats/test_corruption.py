"""Corrupt files, other formats and newer versions raise a one-line error and never crash."""

import copy
import json
import os
import pickle
import struct
import warnings

import numpy as np
import pytest
import safetensors.numpy
from formats import golden_models

import ranvier as rv
from ranvier.formats import ModelFileError, container

pytestmark = pytest.mark.filterwarnings("ignore::ranvier.DataWarning")

INVALID_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2**62,
    10**400,
    0.5,
    "nan",
    "",
    "relu",
    [],
    [[]],
    {},
    {"a": 1},
]


def get_load_error(path):
    with pytest.raises(ModelFileError) as caught:
        rv.load(path)
    message = str(caught.value)
    assert message.startswith(repr(str(path)))
    assert message.isprintable()
    return message


def save_and_unpack(name, path):
    _, model, state = golden_models.make_golden_model(name)
    rv.save(model, path, state=state)
    return container.unpack(path)


def iterate_fields(tree):
    """Yield (container, key) for every value in a JSON tree."""
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in keys:
        yield tree, key
        yield from iterate_fields(tree[key])


def loads_without_crash(name, path):
    """Return whether the file loads. A loaded model must predict or raise a ValueError."""
    try:
        model = rv.load(path)
    except ModelFileError:
        return False
    with warnings.catch_warnings(action="ignore"):
        try:
            golden_models.compute_predictions(name, model)
        except ValueError as error:
            assert str(error)  # noqa: PT017
    return True


def test_load_rejects_truncated_file(golden_model, path, rng):
    rv.save(golden_model.model, path, state=golden_model.state)
    content = path.read_bytes()
    for size in [0, 7, 8, 40, len(content) - 1, *rng.integers(len(content), size=30)]:
        path.write_bytes(content[:size])
        assert ("truncated" if size >= 40 else "") in get_load_error(path)


def test_load_detects_bit_flip(golden_model, path, rng):
    rv.save(golden_model.model, path, state=golden_model.state)
    content = path.read_bytes()
    for offset in [*range(8), *rng.integers(len(content), size=120)]:
        changed = bytearray(content)
        changed[offset] ^= 1 << rng.integers(8)
        path.write_bytes(changed)
        get_load_error(path)


@pytest.mark.parametrize("name", golden_models.NAMES)
def test_invalid_field_with_valid_checksum_does_not_crash(name, path, rng):
    description, tensors = save_and_unpack(name, path)
    count, outcomes = len(list(iterate_fields(description))), set()
    for index in rng.integers(count, size=60):
        changed = copy.deepcopy(description)
        parent, key = list(iterate_fields(changed))[index]
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = INVALID_VALUES[rng.integers(len(INVALID_VALUES))]
        path.write_bytes(container.pack(changed, tensors))
        outcomes.add(loads_without_crash(name, path))
    assert False in outcomes


@pytest.mark.parametrize("name", golden_models.NAMES)
def test_invalid_tensor_with_valid_checksum_does_not_crash(name, path):
    description, tensors = save_and_unpack(name, path)
    for key, tensor in tensors.items():
        path.write_bytes(container.pack(description, tensors | {key: tensor[..., np.newaxis]}))
        assert "shape" in get_load_error(path), key
        filled = np.full_like(tensor, np.nan if tensor.dtype.kind == "f" else 2**7 - 1)
        for changed in (tensor[:-1], tensor[:0], filled):
            path.write_bytes(container.pack(description, tensors | {key: changed.copy()}))
            loads_without_crash(name, path)


@pytest.mark.parametrize(
    ("name", "key", "change", "expected"),
    [
        ("network", "layers.1.weights", lambda a: a.T, r"(3, 4); expected (4, 3)"),
        ("network", "layers.0.biases", lambda a: a.astype("f8"), "wrong dtype"),
        ("network", "layers.0.scale", lambda a: a * np.inf, "must be finite"),
        ("embedding_network", "embedding.counts", lambda a: a + 1, "divide up"),
        ("embedding_network", "embedding.basis.links", lambda a: a + 1, "outside the table"),
        ("mlp_classifier", "progress.state.mean.0", lambda a: a[1:], "matches no array"),
        ("mlp_regressor", "progress.order", lambda a: a + 1, "a permutation"),
        ("pipeline", "scaler.mean", lambda a: a[1:], "shape"),
        ("tabular_regressor", "ensemble.binning.starts", lambda a: a * 2, "at least two"),
        ("tabular_regressor", "ensemble.binning.knots", lambda a: -a, "must be sorted"),
        ("tabular_classifier", "ensemble.output.spread", lambda a: a[1:], "shape"),
    ],
)
def test_error_describes_invalid_tensor(name, key, change, expected, path):
    description, tensors = save_and_unpack(name, path)
    tensors[f"model.{key}"] = change(tensors[f"model.{key}"]).copy()
    path.write_bytes(container.pack(description, tensors))
    assert expected in get_load_error(path)


def test_load_rejects_newer_format_version(path):
    path.write_bytes(container.pack({"format_version": 4, "unknown": 1}, {}))
    assert "has format version 4, and this Ranvier reads up to version 3" in get_load_error(path)


def test_load_ignores_unknown_fields(path):
    description, tensors = save_and_unpack("tabular_classifier", path)
    expected, model = rv.load(path).predict_proba(golden_models.NEW_ROWS), description["model"]
    settings = model["ensemble"]["members"][0]["settings"]
    settings.popitem()
    model["new"] = model["parameters"]["new"] = settings["new"] = {"type": "new"}
    path.write_bytes(container.pack(description, tensors | {"model.newer": np.ones(2)}))
    assert np.array_equal(rv.load(path).predict_proba(golden_models.NEW_ROWS), expected)


def test_load_rejects_other_file_formats(path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("ran")),)

    for content, expected in [
        (b"", "it is empty"),
        (b"a,b\n1,2\n" * 100, "not in safetensors format"),
        (pickle.dumps(DirectoryCreator()), "not in safetensors format"),
        (safetensors.numpy.save({"weight": np.ones(2)}), "another program's"),
        (safetensors.numpy.save({}, {"format": "pt"}), "another program's"),
    ]:
        path.write_bytes(content)
        assert expected in get_load_error(path)
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(FileNotFoundError):
        rv.load(path.with_name("absent"))
    with pytest.raises((IsADirectoryError, PermissionError)):
        rv.load(path.parent)


@pytest.mark.parametrize(
    "text", ["[" * 100_000, "[]", '{"format_version":"1"}', "9" * 5000], ids=len
)
def test_load_rejects_malformed_metadata(text, path):
    path.write_bytes(safetensors.numpy.save({}, {"ranvier": text}))
    assert "is damaged" in get_load_error(path)


@pytest.mark.parametrize("dtype", ["BF16", "F8_E4M3"])
def test_load_rejects_unsupported_dtype(dtype, path):
    tensor = {"dtype": dtype, "shape": [0], "data_offsets": [0, 0]}
    header = json.dumps({"__metadata__": {"ranvier": '{"format_version":1}'}, "a": tensor})
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode())
    assert "is damaged" in get_load_error(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_load_rejects_pipe_without_blocking(path):
    os.mkfifo(path)
    assert "is a pipe" in get_load_error(path)

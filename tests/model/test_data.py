import numpy as np
import pytest

from opcfg import OpcfgError
from opcfg.model.data import LABELS, batches

VALUES = np.arange(30).reshape(5, 2, 3)


def spoiled(file, save, place, junk):
    save(file, VALUES)
    file.seek(place)
    file.write(junk)


@pytest.mark.parametrize(
    "save",
    [
        lambda file: np.save(file, VALUES.astype("uint8")),
        lambda file: np.save(file, VALUES.astype(">f8")),
        lambda file: np.save(file, np.asfortranarray(VALUES)),
        lambda file: np.savez(file, VALUES),
        lambda file: np.savez_compressed(file, other=VALUES[:1], x=VALUES),
    ],
)
def test_every_form_gives_the_same_ragged_batches(tmp_path, save):
    with (tmp_path / "d").open("wb") as file:
        save(file)
    read = list(batches(tmp_path / "d", np.arange(5), ["x"], 2))
    assert [batch[LABELS].tolist() for batch in read] == [[0, 1], [2, 3], [4]]
    assert np.array_equal(np.concatenate([batch["x"] for batch in read]), VALUES)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda file: np.save(file, np.array([{}])), "pickles are never loaded"),
        (lambda file: VALUES.dump(file), "pickles are never loaded"),
        (lambda file: (np.save(file, VALUES), file.truncate(200)), "cut short"),
        (lambda file: np.save(file, np.array(["a"])), "real numbers"),
        (lambda file: np.savez(file, xs=VALUES, y=VALUES), "no array named 'x'.*it holds xs, y"),
        (lambda file: (np.savez(file, VALUES), file.truncate(200)), "damaged or cut short"),
        (lambda file: spoiled(file, np.save, 10, b"(((("), "damaged"),
        (lambda file: spoiled(file, np.savez_compressed, 62, b"\xff" * 20), "arr_0: it is damaged"),
    ],
)
def test_an_unfit_file_is_refused(tmp_path, save, message):
    with (tmp_path / "d").open("wb") as file:
        save(file)
    with pytest.raises(OpcfgError, match=message):
        list(batches(tmp_path / "d", None, ["x"], 2))


def test_inputs_must_have_as_many_samples():
    with pytest.raises(OpcfgError, match="differ in their number"):
        list(batches({"x": VALUES, "y": VALUES[:4]}, None, ["x", "y"], 2))

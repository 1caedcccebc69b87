"""Keys, plain values, stateful objects, and files that do not fit a state."""

import base64
import collections
import io
import json
import math
import os
import pathlib
import random
import warnings

import h5py
import numpy
import tessera
import tessera.torch as tt
import torch
from ranks import Case, numbers, placed
from tessera.torch import _names, _values
from torch.distributed.tensor import Shard

Pair = collections.namedtuple("Pair", "tensor count")


class MakesFolder:
    """Unpickling it runs code."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.makedirs, (self.path, 0o700, True)


class Counted:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return dict(self.state)

    def load_state_dict(self, state):
        self.state = state


class Values(Case):
    def test_any_key_has_an_entry_of_its_own(self):
        keys = ["", ".", "..", "/", "a", "a/b", "a//b", "a%2Fb", "%", "\0", "\udc80", "é", "[0]"]
        keys += ["_tessera", "v.json", "a\n", 3, (1, 2), None]
        saved = {key: numbers(2) + i for i, key in enumerate(keys)} | {"v": 5}
        state = {key: torch.zeros(2) for key in keys} | {"v": None}
        tt.save(saved, self.path())
        tt.load(state, self.path())
        self.assertEqual(repr(state), repr(saved))
        with self.assertRaisesRegex(tessera.ArgumentError, "two keys"):
            tt.save({1: numbers(1), "1": numbers(1)}, self.path())

    def test_plain_values_come_back_with_their_types(self):
        values = [None, True, 2**80, 0.1, -0.0, math.inf, math.nan, 1j, "é\0\udc80", b"\xff", []]
        values += [(), (0.9, [1]), {1}, frozenset("a"), bytearray(2), pathlib.Path("a/b")]
        values += [({1: 2}, {"tuple": []}, collections.Counter([3]), collections.OrderedDict(a=1))]
        values += [torch.bfloat16, torch.device("cpu"), torch.Size([2]), numpy.float32(0.1)]
        values += [numpy.eye(2, dtype="int8"), random.Random(1).getstate()]
        values += [numpy.random.RandomState(1).get_state()]
        tt.save({"v": dict(enumerate(values))}, self.path())
        state = dict.fromkeys(range(len(values)))
        tt.load({"v": state}, self.path())
        self.assertEqual(repr(list(state.values())), repr(values))
        with h5py.File(self.path(), locking=False) as file:
            self.assertEqual(json.loads(file["v/3.json"][()].tobytes()), 0.1)

    def test_a_name_that_is_not_percent_encoded_is_its_own_key(self):
        self.assertEqual(_names.path_of("top5%ace/%C3%A9"), ("top5%ace", "é"))

    def test_a_malformed_value_is_damage(self):
        def array(descr, count):
            header = {"descr": descr, "fortran_order": False, "shape": (count,)}
            numpy.lib.format.write_array_header_1_0(npy := io.BytesIO(), header)
            return {"ndarray": base64.b64encode(npy.getvalue()).decode()}

        for tree in {"float": 10**400}, array("u1", 2**60), {"tuple": array("V0", 9)}:
            with self.assertRaises(tessera.DamagedError):
                _values.decode("v", json.dumps(tree).encode(), allow_pickle=False)

    def test_stateful_objects_lists_and_tuples_at_any_depth(self):
        def state(n):
            optimizer = torch.optim.SGD([torch.zeros(1)], lr=n + 1.0)
            return {
                "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, n + 1),
                "list": [Counted({"inner": Counted({"n": n})}), Pair(numbers(2) * n, n)],
                "best": numbers(2) if n else None,
            }

        tt.save(state(3), self.path())
        tt.load(loaded := state(0), self.path())
        self.assertEqual(loaded["scheduler"].state_dict(), state(3)["scheduler"].state_dict())
        self.assertEqual(loaded["list"][0].state["inner"].state, {"n": 3})
        self.assertEqual(loaded["list"][1].count, 3)
        self.assert_same(loaded["list"][1].tensor, numbers(2) * 3)
        self.assert_same(loaded["best"], numbers(2))

    def test_each_rank_gets_its_own_part_back_on_as_many_ranks(self):
        def state(n, **options):
            return {
                "shared": n > 0,
                "own": tt.PerRank(numbers(self.rank + 1) * n, **options),
                "loader": tt.PerRank(Counted({key: n for key in range(n)}), **options),
            }

        saved = state(self.rank + 1)
        tt.save(saved, self.path())
        tt.load(loaded := state(0), self.path())
        self.assert_same(loaded["own"].value, saved["own"].value)
        self.assertEqual(loaded["loader"].value.state, saved["loader"].value.state)
        if self.rank > 0:
            with self.assertRaisesRegex(tessera.MismatchError, "as many ranks"):
                tt.load(state(0), self.path(), group=self.three.get_group())
            tt.load(loaded := state(0, optional=True), self.path(), group=self.three.get_group())
            self.assertEqual((loaded["shared"], loaded["own"].value.sum()), (True, 0))

    def test_no_pickle_is_written_or_run_unless_that_is_allowed(self):
        state = {"w": numbers(2), "code": MakesFolder(self.path("ran"))}
        with self.assertRaisesRegex(tessera.ArgumentError, "'code' holds a MakesFolder"):
            tt.save(state, self.path())
        tt.save(state, self.path(), allow_pickle=True)
        state["w"].zero_()
        with self.assertRaisesRegex(tessera.UnsupportedError, "allow_pickle"):
            tt.load(state, self.path())
        self.assertEqual((self.path("ran").exists(), state["w"].sum()), (False, 0))
        tt.load(state, self.path(), allow_pickle=True)
        self.assertTrue(self.path("ran").exists())

    def test_a_mismatch_on_one_rank_raises_on_all_and_changes_nothing(self):
        tt.save({"a": {"w": numbers(2), "v": numbers(2), "n": 1}, "b": {"n": 1}}, self.path())
        for change, words in [
            ({"v": torch.zeros(3)}, "a/v"),
            ({"new": torch.zeros(2)}, "lacks 'a/new'"),
            ({"new": 0}, "lacks 'a/new'"),
        ]:
            state = {"w": torch.zeros(2), "n": 0} | (change if self.rank == 1 else {})
            state |= {"v": torch.zeros(2)} if "v" not in change else {}
            with self.assertRaisesRegex(tessera.MismatchError, words):
                tt.load({"a": state}, self.path())
            self.assertEqual((state["w"].sum(), state["n"]), (0, 0))
        state = {"n": 0, "new": 0}
        tt.load({"a": state}, self.path(), strict=False)
        self.assertEqual(state, {"n": 1, "new": 0})
        with self.assertRaises(FileNotFoundError):
            tt.load(state, self.path("absent.h5"))

    def test_a_new_optimizer_does_not_silently_miss_its_moments(self):
        weight = torch.ones(2, requires_grad=True)
        weight.grad = torch.ones(2)
        optimizer = torch.optim.Adam([weight])
        optimizer.step()
        tt.save({"optimizer": optimizer}, self.path())
        with self.assertRaisesRegex(tessera.MismatchError, "state/0/exp_avg.*optimizer itself"):
            tt.load({"optimizer": torch.optim.Adam([weight]).state_dict()}, self.path())
        tt.load({"optimizer": (new := torch.optim.Adam([weight]))}, self.path())
        torch.testing.assert_close(new.state[weight], optimizer.state[weight], rtol=0, atol=0)

    def test_a_load_that_matches_no_key_is_refused_even_if_it_is_not_strict(self):
        tt.save({"model": {"module.w": numbers(2), "module.v": numbers(2)}}, self.path())
        for strict in True, False:
            state = {"model": {"w": torch.zeros(2)}} if self.rank == 1 else {}
            with self.assertRaisesRegex(tessera.MismatchError, "is 'model/module.w'. DDP adds"):
                tt.load(state, self.path(), strict=strict)
        key = "module.w" if self.rank == 1 else "w"
        tt.load({"model": (state := {key: torch.zeros(2)})}, self.path(), strict=False)
        self.assert_same(state[key], numbers(2) * (self.rank == 1))

    def test_a_mismatch_gives_only_the_advice_that_fits_it(self):
        tt.save({"w": numbers(2), "v": numbers(2)}, self.path())
        for state, ending in [
            ({"w": numbers(2)}, "strict=False to leave them unread.$"),
            ({"w": numbers(2).half(), "v": numbers(2)}, "cast=True to convert dtypes.$"),
            ({"w": numbers(3), "v": numbers(2)}, r"not f32 \[3\]$"),
        ]:
            with self.assertRaisesRegex(tessera.MismatchError, ending):
                tt.load(state, self.path())

    def test_ranks_must_agree_on_the_path_and_the_step_unless_each_saves_alone(self):
        own = self.path(f"rank-{self.rank}.h5")
        with self.assertRaisesRegex(tessera.ArgumentError, "rank 1 rank-1.h5 at step 0"):
            tt.save({"n": 1}, own)
        with self.assertRaisesRegex(tessera.ArgumentError, "rank 3 file.h5 at step 1"):
            tt.async_save({"n": 1}, self.path(), step=self.rank // 3)
        if self.rank == 2:
            tt.save({"n": 2}, own, group="self")
            tt.load(state := {"n": 0}, own, group="self")
            self.assertEqual(state, {"n": 2})
            with self.assertRaisesRegex(tessera.ArgumentError, '"w"'):
                tt.save({"w": placed(numbers(8), self.line, Shard(0))}, own, group="self")

    def test_a_saves_dtype_is_a_float_and_may_be_a_name(self):
        tt.save({"w": numbers(2)}, self.path(), dtype="bfloat16")
        tt.load(state := {"w": torch.zeros(2, dtype=torch.bfloat16)}, self.path())
        self.assert_same(state["w"], numbers(2).bfloat16())
        with self.assertRaisesRegex(tessera.ArgumentError, "cannot be torch.int8"):
            tt.save({"w": numbers(2)}, self.path(), dtype=torch.int8)

    def test_an_export_under_a_wrappers_names_gives_a_warning(self):
        for key, warns in ("module.w", 1), ("layers.0._orig_mod.w", 1), ("submodule.w", 0):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                tt.save({key: numbers(2)}, self.path("model.safetensors"))
            found = [each.filename for each in caught if repr(key) in str(each.message)]
            self.assertEqual(found, [__file__] * warns * (self.rank == 0))

    def test_a_flipped_bit_raises_on_all_and_leaves_the_values(self):
        tt.save({"w": numbers(50), "n": 1}, self.path())
        self.flip_a_bit_of(self.path(), numbers(50))
        with self.assertRaises(tessera.DamagedError):
            tt.load(state := {"w": torch.zeros(50), "n": 0}, self.path())
        self.assertEqual(state["n"], 0)

    def test_an_objects_exception_on_one_rank_raises_on_all(self):
        tt.save({"x": Counted({"n": 1})}, self.path())
        for method, call in [("state_dict", tt.save), ("load_state_dict", tt.load)]:
            broken = Counted({"n": 1})
            if self.rank == 3:
                setattr(broken, method, lambda *_: 1 / 0)
            kind = ZeroDivisionError if self.rank == 3 else tessera.Error
            with self.assertRaisesRegex(kind, "division by zero"):
                call({"x": broken}, self.path())

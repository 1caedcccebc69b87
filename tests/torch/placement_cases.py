"""Tensors of every placement. PyTorch splits and joins them, and h5py reads the file."""

import itertools
import json
import unittest
import warnings
from types import SimpleNamespace

import h5py
import safetensors.torch
import tessera
import tessera.torch as tt
import torch
import torch.distributed as dist
from ranks import Case, numbers, placed
from tessera.torch._shards import _of_dtensor
from torch import nn
from torch.distributed._shard import sharded_tensor
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 5))


def train(model, optimizer):
    model(numbers(3, 6) / 10).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


class Placements(Case):
    def assert_in_file(self, name, expected):
        with h5py.File(self.path(), locking=False) as file:
            self.assert_same(torch.as_tensor(file[name][()]), expected)

    def test_any_placement_loads_as_any_other(self):
        strided = [_StridedShard(0, split_factor=2), _StridedShard(1, split_factor=3)]
        each = [Replicate(), Shard(0), Shard(1), *strided]
        ways = [(self.line, one) for one in each] + [(self.three, Shard(0))]
        ways += [(self.grid, *two) for two in itertools.product(each, each[:3])]
        cases = list(itertools.product([(8, 12), (7, 5), (1, 2)], range(len(ways))))
        state = {str(case): placed(numbers(*case[0]), *ways[case[1]]) for case in cases}
        tt.save(state, self.path(), step=7)
        with h5py.File(self.path(), locking=False) as file:
            for case in cases:
                self.assertEqual(file[str(case)][()].tolist(), numbers(*case[0]).tolist(), case)
        expected = {str((s, i)): placed(numbers(*s), *ways[i - 7]) for s, i in cases}
        state = {str((s, i)): placed(torch.zeros(s), *ways[i - 7]) for s, i in cases}
        self.assertEqual(tt.load(state, self.path()), 7)
        for name, tensor in state.items():
            self.assert_same(tensor.to_local(), expected[name].to_local())

    def test_fsdp2_with_tensor_parallelism_resumes_as_fsdp2_alone(self):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        first = fully_shard(
            parallelize_module(network(0), self.grid["model"], plan), mesh=self.grid["data"]
        )
        self.assertIsInstance(first[0].weight.placements[0], _StridedShard)
        optimizer = torch.optim.AdamW(first.parameters(), lr=0.25, foreach=False)
        train(first, optimizer)
        saved = state_of(first, optimizer)
        tt.save(saved, self.path())

        second = fully_shard(network(1), mesh=self.line)
        state = state_of(second, torch.optim.AdamW(second.parameters()))
        tt.load(state, self.path())
        self.assertEqual(state["optimizer"]["param_groups"], saved["optimizer"]["param_groups"])
        for name, parameter in second.named_parameters():
            self.assert_same(parameter, saved["model"][name])
            for key, moment in saved["optimizer"]["state"][name].items():
                self.assert_same(state["optimizer"]["state"][name][key], moment)

    def test_fsdp2_chunks_the_uneven_shards_of_tensor_parallelism(self):
        """DTensor cuts these elsewhere. It takes six ranks, so each is acted in turn."""
        for data, model in itertools.product(range(3), range(2)):
            local = numbers(13).chunk(2)[model].chunk(3)[data]
            mesh = SimpleNamespace(size=(3, 2).__getitem__, get_coordinate=(data, model).__iter__)
            placements = _StridedShard(0, split_factor=2), Shard(0)
            tensor = SimpleNamespace(
                shape=(13,), _local_tensor=local, device_mesh=mesh, placements=placements
            )
            (block,) = _of_dtensor("weight", tensor).blocks
            self.assertEqual(block.origin, (local[0].item() - 1,))

    def test_an_unread_entry_beneath_a_key_with_a_dot_is_a_mismatch(self):
        path = self.path("model.safetensors")
        tt.save({"a.b": {"x": numbers(2), "y": numbers(2)}, "a.c": {"x": numbers(2)}}, path)
        with self.assertRaisesRegex(tessera.MismatchError, "has 'a.b.y', which"):
            tt.load({"a.b": {"x": numbers(2)}}, path)

    def test_a_pending_reduction_is_done_by_a_save_and_holds_after_a_load(self):
        def terms(operation):
            return DTensor.from_local(numbers(3) * (self.rank + 1), self.line, [Partial(operation)])

        expected = {"sum": numbers(3) * 10, "max": numbers(3) * 4}
        tt.save({name: terms(name) for name in expected}, self.path())
        state = {name: terms(name) for name in expected}
        tt.load(state, self.path())
        for name, total in expected.items():
            self.assert_in_file(name, total)
            self.assert_same(state[name], total)

    def test_pipeline_stages_have_their_own_keys_and_share_a_tied_one(self):
        stage = self.rank // 2
        mesh = self.stages[stage]
        layers = {
            f"layer{stage}": placed(numbers(5, 3) + stage, mesh, Shard(0)),
            f"norm{stage}": numbers(3) + stage,
            f"count{stage}": stage,
            "embedding": placed(numbers(3, 3), mesh, Shard(1)),
        }
        tt.save({"model": layers}, self.path())
        self.assert_in_file("model/embedding", numbers(3, 3))
        other = 1 - stage
        state = {f"layer{other}": torch.zeros(5, 3), f"norm{other}": torch.zeros(3)}
        state |= {f"count{other}": None, "embedding": torch.zeros(3, 3)}
        tt.load({"model": state}, self.path())
        self.assert_same(state[f"layer{other}"], numbers(5, 3) + other)
        self.assert_same(state[f"norm{other}"], numbers(3) + other)
        self.assertEqual(state[f"count{other}"], other)

    def test_a_group_saves_and_loads_without_the_other_ranks(self):
        if self.rank > 0:
            group = self.three.get_group()
            tt.save({"w": placed(numbers(5, 2), self.three, Shard(0))}, self.path(), group=group)
        dist.barrier()
        if self.rank < 2:
            state = {"w": placed(torch.zeros(5, 2), self.stages[0], Shard(1))}
            tt.load(state, self.path(), group=self.stages[0].get_group())
            self.assert_same(state["w"], numbers(5, 2))

    def test_every_dtype_keeps_its_bits_in_0d_empty_and_strided_tensors(self):
        names = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32"
        names += " float64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
        names += " complex64 complex128"

        def state(make):
            return {
                name: [
                    make().to(getattr(torch, name)),
                    make(0, 3).to(getattr(torch, name)),
                    make(6, 4).to(getattr(torch, name))[1::2].T,
                    placed(make(5, 2), self.line, Shard(0)).to(getattr(torch, name)),
                    placed(make(0, 2), self.line, Shard(0)).to(getattr(torch, name)),
                ]
                for name in names.split()
            }

        saved, loaded = state(numbers), state(lambda *shape: torch.zeros(shape))
        tt.save(saved, self.path())
        tt.load(loaded, self.path())
        for name in saved:
            for found, expected in zip(loaded[name], saved[name], strict=True):
                local = isinstance(found, DTensor)
                self.assert_same(*[t.to_local() if local else t for t in (found, expected)])

    def test_tensors_that_list_their_shards(self):
        row = numbers(4, 3)[self.rank : self.rank + 1].clone()
        shard = sharded_tensor.Shard.from_tensor_and_offsets(row, [self.rank, 0], self.rank)
        padded = torch.tensor([0.0, self.rank + 5, self.rank + 1])
        padded.global_shape, padded.global_offsets = (8,), ((self.rank,), (self.rank + 4,))
        padded.local_offsets, padded.local_sizes = ((2,), (1,)), ((1,), (1,))
        state = {"rows": sharded_tensor.init_from_local_shards([shard], 4, 3), "padded": padded}
        tt.save(state, self.path())
        self.assert_in_file("rows", numbers(4, 3))
        self.assert_in_file("padded", numbers(8))
        row.zero_()
        tt.load(state, self.path())
        self.assert_same(row, numbers(4, 3)[self.rank : self.rank + 1])

    def test_replicas_of_a_dtensor_that_differ_in_one_bit_are_refused(self):
        for way in [
            (self.line, Replicate()),
            (self.three, Replicate()),
            (self.grid, Replicate(), Shard(0)),
            (self.grid, Shard(1), Replicate()),
            (self.grid["model"], Shard(0)),
        ]:
            tensor = placed(numbers(600, 300), *way)
            if self.rank == 3:
                tensor.to_local().view(torch.int32)[-1, -1] ^= 1
            with self.assertRaisesRegex(tessera.ArgumentError, "replicas of 'w' differ"):
                tt.save({"w": tensor}, self.path())
            self.assertFalse(self.path().exists())

    def test_plain_tensors_that_differ_are_the_first_ranks_with_a_warning(self):
        state = {
            "same": numbers(3),
            "reordered": numbers(4).roll(self.rank),
            "longer": numbers(self.rank + 1),
            "rank": self.rank,
        }
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tt.save(state, self.path())
        if self.rank == 0:
            self.assertRegex(str(caught[0].message), "on 'longer', 'rank', 'reordered', .*PerRank")
        self.assert_in_file("reordered", numbers(4))
        self.assert_in_file("longer", numbers(1))
        tt.load(loaded := {"rank": None}, self.path())
        self.assertEqual(loaded, {"rank": 0})

    def test_a_tensor_that_cannot_be_used_on_one_rank_raises_on_all(self):
        tt.save({"w": numbers(2, 2)}, self.path())
        for bad, words in [
            (torch.zeros(2, 2, device="meta"), "meta device"),
            (torch.eye(2).to_sparse(), "sparse"),
            (numbers(2, 2, dtype=torch.complex64).conj(), "resolve_conj"),
        ]:
            for call in (tt.save, tt.async_save, tt.load):
                with self.assertRaisesRegex(tessera.UnsupportedError, words):
                    call({"w": bad if self.rank == 2 else numbers(2, 2)}, self.path())
        with self.assertRaisesRegex(tessera.ArgumentError, "expanded"):
            tt.load({"w": torch.zeros(2).expand(2, 2)}, self.path())
        uneven = DTensor.from_local(numbers(1 + (self.rank == 3)), self.line, [Shard(0)])
        with self.assertRaisesRegex(tessera.ArgumentError, "disagree"):
            tt.save({"w": uneven}, self.path())
        self.assert_in_file("w", numbers(2, 2))

    def test_autograd_sees_that_a_load_wrote_a_weight(self):
        tt.save({"w": numbers(2)}, self.path())
        weight = torch.ones(2, requires_grad=True)
        loss = weight.square().sum()
        tt.load({"w": weight}, self.path())
        with self.assertRaisesRegex(RuntimeError, "modified by an inplace operation"):
            loss.backward()

    def test_a_background_save_has_the_values_of_its_call(self):
        state = {"w": placed(numbers(600, 700), self.line, Shard(1)), "seen": [1]}
        first = tt.async_save(state, self.path(), step=1)
        state["w"].zero_()
        state["seen"].append(2)
        second = tt.async_save(state, self.path("second.h5"), step=2)
        self.assertTrue(first.done())
        self.assertIsNone(second.result(60))
        self.assertEqual(tt.load(state, self.path()), 1)
        self.assertEqual(state["seen"], [1])
        self.assert_same(state["w"], numbers(600, 700))
        with self.assertRaises(OSError):
            tt.async_save(state, self.path() / "beneath-a-file.h5").result(60)

    @unittest.skipUnless(torch.cuda.device_count() >= 4, "needs four GPUs")
    def test_cuda_tensors_are_read_and_written_in_stream_order(self):
        torch.cuda.set_device(self.rank)
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.zeros(1000, device="cuda")
            torch.cuda._sleep(10**8)
            tt.save({"w": tensor.add_(1), "step": numbers(1)}, self.path())
            tt.load({"w": tensor.zero_(), "step": numbers(1)}, self.path())
            self.assert_same(tensor, torch.ones(1000))


class Safetensors(Case):
    def tied(self, seed):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Embedding(3, 4), nn.Linear(4, 3, bias=False))
        model[1].weight = model[0].weight
        model.register_buffer("positions", torch.arange(3) + seed)
        return model

    def test_an_export_is_cast_and_has_each_name_of_a_tied_weight(self):
        model, expected = fully_shard(self.tied(0), mesh=self.line), self.tied(0).bfloat16()
        tt.save(model, self.path("model.safetensors"), dtype=torch.bfloat16)
        found = safetensors.torch.load_file(self.path("model.safetensors"))
        self.assertEqual(found.keys(), expected.state_dict().keys())
        for name, tensor in expected.state_dict().items():
            self.assert_same(found[name], tensor)
        with self.assertRaisesRegex(tessera.ArgumentError, "only tensors.*'step'"):
            tt.save({"step": 3}, self.path("model.safetensors"))

    def test_a_file_with_one_name_of_a_tied_weight_fills_a_sharded_model(self):
        path, source = self.path("model.safetensors"), self.tied(0).bfloat16()
        self.on_first_rank(lambda: safetensors.torch.save_model(source, str(path)))
        model = fully_shard(self.tied(1), mesh=self.line)
        with self.assertRaisesRegex(tessera.MismatchError, "bf16"):
            tt.load(model, path)
        tt.load(model, path, cast=True)
        self.assert_same(model[1].weight, source[0].weight.float())
        self.assert_same(model.positions, source.positions)
        with self.assertRaisesRegex(tessera.MismatchError, "has 'positions'"):
            tt.load({"0.weight": torch.zeros(3, 4)}, path, cast=True)

    def test_an_index_is_written_and_read(self):
        path = self.path("model.safetensors.index.json")
        tt.save(fully_shard(network(0), mesh=self.line), path, shard_bytes=300)
        files = json.loads(path.read_text())["weight_map"]
        self.assertGreater(len(set(files.values())), 1)
        model = fully_shard(network(1), mesh=self.grid)
        tt.load(model, path)
        for name, tensor in network(0).state_dict().items():
            self.assert_same(safetensors.torch.load_file(self.path(files[name]))[name], tensor)
            self.assert_same(model.state_dict()[name], tensor)

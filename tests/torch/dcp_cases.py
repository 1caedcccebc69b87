"""Writer and Reader under DCP's own calls, and folders that stock DCP wrote."""

import pickle
import threading
from unittest import mock

import tessera
import tessera.__main__
import tessera.torch as tt
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import Case, numbers, placed
from torch.distributed.checkpoint import _async_process_executor
from torch.distributed.checkpoint.format_utils import _EmptyStateDictLoadPlanner
from torch.distributed.tensor import Replicate, Shard
from value_cases import MakesFolder


class Dcp(Case):
    def state(self, n, axis=0):
        return {
            "model": {
                "a.weight": placed(numbers(5, 3) * n, self.line, Shard(axis)),
                "b//c": placed(numbers(4, 6).bfloat16() * n, self.grid, Replicate(), Shard(axis)),
                "scalar": numbers() * n,
                "empty": numbers(0, 2),
            },
            "optimizer": {"state": {0: {"step": n}}, "groups": [{"betas": (0.5, n), "ids": [n]}]},
        }

    def assert_loaded(self, state):
        expected = self.state(2)
        self.assertEqual(state["optimizer"]["groups"], expected["optimizer"]["groups"])
        steps = state["optimizer"]["state"]
        self.assertEqual(steps.get("0", steps.get(0)), {"step": 2})  # DCP makes keys strings
        for name, tensor in expected["model"].items():
            self.assert_same(state["model"][name], tensor)

    def test_each_route_reads_the_others_file(self):
        dcp.save(self.state(2), storage_writer=tt.Writer(self.path(), step=5))
        self.assertEqual(tt.load(state := self.state(0, axis=1), self.path()), 5)
        self.assert_loaded(state)
        tt.save(self.state(2), self.path(), step=6)
        dcp.load(state := self.state(0, axis=1), storage_reader=(reader := tt.Reader(self.path())))
        self.assertEqual(reader.step, 6)
        self.assert_loaded(state)

    def opaque_state(self, n, axis=0):
        """Parts that DCP does not look into."""
        counter = torch.nn.BatchNorm1d(1)
        counter.num_batches_tracked += n * self.rank
        own = {"seen": [n] * self.rank, "noise": numbers(self.rank + 1) * n, "counter": counter}
        pair = placed(numbers(5, 3) * n, self.line, Shard(axis)), n, tt.PerRank(n * self.rank)
        return {
            "own": tt.PerRank(own),
            "inner": {"pairs": [pair], "one": tt.PerRank(numbers(2) * n)},
        }

    def assert_opaque_loaded(self, load):
        state = self.opaque_state(0, axis=1)
        own, one = state["own"], state["inner"]["one"]
        load(state)
        self.assertEqual(own.value["seen"], [2] * self.rank)
        self.assert_same(own.value["noise"], numbers(self.rank + 1) * 2)
        self.assertEqual(own.value["counter"].num_batches_tracked, 2 * self.rank)
        self.assert_same(one.value, numbers(2) * 2)
        pair = state["inner"]["pairs"][0]
        self.assert_same(pair[0], numbers(5, 3) * 2)
        self.assertEqual((type(pair), pair[1], pair[2].value), (tuple, 2, 2 * self.rank))

    def test_each_route_reads_the_others_per_rank_parts_and_tuples_of_tensors(self):
        dcp.save(self.opaque_state(2), storage_writer=tt.Writer(self.path()))
        self.assert_opaque_loaded(lambda state: tt.load(state, self.path()))
        tt.save(self.opaque_state(2), self.path())
        reader = tt.Reader(self.path())
        self.assert_opaque_loaded(lambda state: dcp.load(state, storage_reader=reader))
        dcp.load({"absent": (kept := tt.PerRank(7, optional=True))}, storage_reader=reader)
        self.assertEqual(kept.value, 7)
        with self.assertRaisesRegex(dcp.CheckpointException, "lacks 'absent/rank-"):
            dcp.load({"absent": tt.PerRank(7)}, storage_reader=reader)
        with self.assertRaisesRegex(dcp.CheckpointException, "holds tensors in"):
            dcp.load({"inner": {"pairs": None}}, storage_reader=reader)

    def test_dcps_own_storage_cannot_load_a_per_rank_part_and_says_so(self):
        dcp.save({"own": tt.PerRank(self.rank)}, checkpoint_id=self.path("folder"))
        with self.assertRaisesRegex(dcp.CheckpointException, "only through Tessera's Reader"):
            dcp.load({"own": tt.PerRank(0)}, checkpoint_id=self.path("folder"))

    def test_dcps_background_save_copies_the_parts_that_it_does_not_look_into(self):
        state, may_write = self.opaque_state(2), threading.Event()

        class Late(tt.Writer):
            def write_data(self, plan, planner):
                may_write.wait()
                return super().write_data(plan, planner)

        writer = Late(self.path())
        future = dcp.async_save(state, storage_writer=writer, process_group=dist.new_group())
        state["own"].value["noise"].zero_()
        state["inner"]["pairs"][0][2].value = -1
        may_write.set()
        future.result()
        self.assert_opaque_loaded(lambda state: tt.load(state, self.path()))

    def test_a_save_in_dcps_thread_and_a_load_with_no_template(self):
        writer = pickle.loads(pickle.dumps(tt.Writer(self.path())))
        dcp.async_save(
            self.state(2), storage_writer=writer, process_group=dist.new_group()
        ).result()
        planner = _EmptyStateDictLoadPlanner()
        dcp.state_dict_loader._load_state_dict(state := {}, tt.Reader(self.path()), planner=planner)
        self.assert_loaded(state)

    @mock.patch.dict("os.environ", MASTER_ADDR="127.0.0.1")
    def test_a_save_in_a_process_of_dcps(self):
        self.addCleanup(setattr, _async_process_executor, "_CHECKPOINT_PROCESS", None)  # ends it
        dcp.async_save(
            self.state(2) | self.opaque_state(2),
            storage_writer=tt.Writer(self.path(), step=3),
            process_group=dist.new_group(),
            async_checkpointer_type=dcp.state_dict_saver.AsyncCheckpointerType.PROCESS,
        ).result()
        self.assertEqual(tt.load(state := self.state(0, axis=1), self.path()), 3)
        self.assert_loaded(state)
        self.assert_opaque_loaded(lambda state: tt.load(state, self.path()))

    def test_failures_reach_every_rank(self):
        class Failing(dcp.DefaultSavePlanner):
            def resolve_data(self, item):
                return super().resolve_data(item) if dist.get_rank() != 1 else 1 / 0

        writer = tt.Writer(self.path())
        with self.assertRaisesRegex(dcp.CheckpointException, "division by zero"):
            dcp.save(self.state(2), storage_writer=writer, planner=Failing())
        with self.assertRaisesRegex(tessera.ArgumentError, "use_collectives"):
            dcp.save(self.state(2), storage_writer=writer, use_collectives=False)
        with self.assertRaisesRegex(dcp.CheckpointException, "DCP runs on 2 ranks"):
            dcp.save({}, storage_writer=writer, process_group=self.grid.get_group("model"))
        self.assertFalse(self.path().exists())
        tt.save(self.state(2), self.path())
        self.flip_a_bit_of(self.path(), numbers(5, 3) * 2)
        with self.assertRaisesRegex(dcp.CheckpointException, "DamagedError"):
            dcp.load(self.state(0), storage_reader=tt.Reader(self.path()))

    def test_a_stock_folder_is_imported(self):
        dcp.save(self.state(2), checkpoint_id=self.path("folder"))
        words = ["tessera", "convert", str(self.path("folder")), str(self.path()), "--step=4"]
        with mock.patch("sys.argv", words), self.assertRaisesRegex(SystemExit, "^0$"):
            tessera.__main__.main()
        self.assertEqual(tt.load(state := self.state(0, axis=1), self.path()), 4)
        self.assert_loaded(state)
        self.on_first_rank(lambda: self.path("folder/__1_0.distcp").write_bytes(b""))
        with self.assertRaisesRegex(tessera.DamagedError, "ends before"):
            tt.import_dcp(self.path("folder"), self.path())

    def test_damaged_metadata_is_refused_before_it_takes_memory_or_disk(self):
        dcp.save({"w": torch.ones(2)}, checkpoint_id=self.path("folder"))
        file = self.path("folder/.metadata")
        huge, shapeless, lost = (pickle.loads(file.read_bytes()) for _ in range(3))
        huge.state_dict_metadata["w"].chunks[0].sizes = torch.Size([2**60])
        del shapeless.state_dict_metadata["w"].chunks
        next(iter(lost.storage_data.values())).relative_path = "absent"
        torch.distributed.barrier()
        for data, kind, words in [
            (b"Nr\0\0\0\1.", tessera.DamagedError, "LONG_BINPUT"),
            (b"\x8e" + (2**60).to_bytes(8, "little"), tessera.DamagedError, "cannot be read"),
            (pickle.dumps(huge), tessera.DamagedError, "a chunk of 'w'"),
            (pickle.dumps(shapeless), tessera.DamagedError, "chunks"),
            (pickle.dumps(lost), tessera.NotFoundError, "lacks 'absent'"),
        ]:
            self.on_first_rank(lambda data=data: file.write_bytes(data))
            with self.assertRaisesRegex(kind, words):
                tt.import_dcp(self.path("folder"), self.path())

    def test_an_import_runs_no_code_from_the_folder(self):
        code = MakesFolder(self.path("ran"))
        dcp.save({"code": code, "w": torch.ones(1)}, checkpoint_id=self.path("folder"))
        with self.assertRaisesRegex(tessera.UnsupportedError, "'code' is a pickle"):
            tt.import_dcp(self.path("folder"), self.path())
        self.on_first_rank(lambda: self.path("folder/.metadata").write_bytes(pickle.dumps(code)))
        with self.assertRaisesRegex(tessera.UnsupportedError, "os.makedirs"):
            tt.import_dcp(self.path("folder"), self.path())
        self.assertFalse(self.path("ran").exists() or self.path().exists())

"""Writer and Reader under DCP's own calls, and folders that stock DCP wrote."""

import pickle
from unittest import mock

import tessera
import tessera.__main__
import tessera.torch as tt
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import Case, numbers, placed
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

    def test_a_save_in_dcps_thread_and_a_load_with_no_template(self):
        writer = pickle.loads(pickle.dumps(tt.Writer(self.path())))
        dcp.async_save(
            self.state(2), storage_writer=writer, process_group=dist.new_group()
        ).result()
        planner = _EmptyStateDictLoadPlanner()
        dcp.state_dict_loader._load_state_dict(state := {}, tt.Reader(self.path()), planner=planner)
        self.assert_loaded(state)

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

    def test_an_import_runs_no_code_from_the_folder(self):
        code = MakesFolder(self.path("ran"))
        dcp.save({"code": code, "w": torch.ones(1)}, checkpoint_id=self.path("folder"))
        with self.assertRaisesRegex(tessera.UnsupportedError, "'code' is a pickle"):
            tt.import_dcp(self.path("folder"), self.path())
        self.on_first_rank(lambda: self.path("folder/.metadata").write_bytes(pickle.dumps(code)))
        with self.assertRaisesRegex(tessera.UnsupportedError, "os.makedirs"):
            tt.import_dcp(self.path("folder"), self.path())
        self.assertFalse(self.path("ran").exists() or self.path().exists())

"""What a save keeps for the next one, and how much the ranks tell each other."""

import contextlib
import time
import weakref
from unittest import mock

import h5py
import tessera
import tessera.torch as tt
import torch
import torch.distributed as dist
from ranks import Case, numbers, placed
from tessera._links import TorchLink
from torch.distributed.tensor import Replicate, Shard


@contextlib.contextmanager
def received_sizes():
    sizes, exchange, all_gather = [], TorchLink.exchange, TorchLink.all_gather

    def exchanged(link, sends, receives):
        sizes.extend(len(data) for _, data in receives)
        exchange(link, sends, receives)

    def gathered(link, mine, everyone):
        sizes.append(len(everyone) - len(mine))
        all_gather(link, mine, everyone)

    with mock.patch.multiple(TorchLink, exchange=exchanged, all_gather=gathered):
        yield sizes


def most_on_any_rank(number):
    most = torch.tensor(number)
    dist.all_reduce(most, dist.ReduceOp.MAX)
    return most.item()


class RepeatedSaves(Case):
    def check_each_change(self, save):
        state = {"w": placed(numbers(6, 4), self.line, Shard(0)), "b": numbers(2, 2), "rate": 0.5}

        def check():
            with h5py.File(save(state)) as file:
                self.assertEqual(set(file) - {"_tessera"}, set(state) - {"rate"} | {"rate.json"})
                self.assertEqual(float(file["rate.json"][()].tobytes()), state["rate"])
                for name in sorted(set(state) - {"rate"}):
                    self.assert_same(torch.from_numpy(file[name][()]), state[name])
            dist.barrier()

        check()
        state["w"].mul_(2)
        state["rate"] = 0.25
        check()
        old = state["w"].to_local().detach()
        if self.rank == 1:  # The same tensor in other memory, and on one rank alone.
            state["w"]._local_tensor.data = old + 1
        check()
        for change in (torch.t, lambda b: b.view(torch.int32), lambda b: b[:1]):  # at one address
            state["b"] = change(state["b"])
            check()
        state["c"] = state.pop("b")
        check()
        del state["c"]
        check()

    def test_a_save_has_each_change_since_the_last(self):
        self.check_each_change(lambda state: tt.save(state, self.path()) or self.path())

    def test_a_background_save_has_each_change_since_the_last(self):
        self.check_each_change(
            lambda state: tt.async_save(state, self.path()).result(60) or self.path()
        )

    def test_a_save_follows_a_failed_one_and_keeps_no_tensor_alive(self):
        state = {"w": numbers(3)}
        tt.save(state, self.path())
        tt.async_save(state, self.path()).result(60)
        with self.assertRaises(OSError):
            tt.save(state, self.path() / "beneath-a-file.h5")
        tt.async_save(state := {"w": numbers(4)}, self.path()).result(60)
        watched = weakref.ref(state.pop("w"))
        self.assertIsNone(watched())
        with tessera.open(self.path()) as file:
            self.assertEqual(file["w"][...].tolist(), [1, 2, 3, 4])


class Connecting(Case):
    def test_a_rank_that_calls_alone_says_what_it_waits_for(self):
        group, warned = self.stages[self.rank // 2].get_group(), self.path(f"{self.rank // 2}")

        def warn(text, *_, **__):
            if self.rank % 2 == 0:
                warned.write_text(text)

        deadline = time.monotonic() + 60
        while self.rank % 2 and not warned.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        with (
            mock.patch.object(TorchLink, "_PATIENCE_SECONDS", 0),
            mock.patch("warnings.warn", warn),
        ):
            tessera.init(group, background_link=False).close()
        self.assertIn("rank 0 is still waiting for all 2 ranks", warned.read_text())


class Exchanges(Case):
    def state(self, mesh, count):
        ways = Shard(0), Shard(1), Replicate()
        return {f"w{i}": placed(numbers(7, 5), mesh, ways[i % 3]) for i in range(count)}

    def test_the_bytes_for_each_tensor_do_not_grow_with_the_ranks(self):
        def received(mesh, call, count):
            state, group = self.state(mesh, count), mesh.get_group()
            path = self.path(f"{mesh.mesh.tolist()}-{count}.h5")
            with received_sizes() as sizes:
                call(state, path, group=group)
            return most_on_any_rank(sum(sizes))

        pair = self.stages[self.rank // 2]
        for mesh in (pair, self.line):
            received(mesh, tt.save, 3)  # which connects
        for call in (tt.save, tt.load):
            two, four = (received(m, call, 300) - received(m, call, 30) for m in (pair, self.line))
            # A list from each other rank would give three times as much.
            self.assertLess(four, 1.5 * two, call)

    def test_an_unchanged_state_is_not_described_again(self):
        state = self.state(self.line, 300) | {"rate": 0.5}
        totals = []
        for rate in (0.5, 0.125):
            with received_sizes() as sizes:
                tt.save(state | {"rate": rate}, self.path())
            totals.append(most_on_any_rank(sum(sizes)))
        self.assertLess(totals[1], 0.6 * totals[0])

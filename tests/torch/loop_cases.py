"""What a training loop calls again and again: a manager, and a transfer."""

import signal

import tessera
import tessera.torch as tt
import torch
from ranks import Case, numbers, placed
from torch.distributed.tensor import Replicate, Shard


class Managers(Case):
    def state(self, step, axis=0):
        return {"w": placed(numbers(9, 7) * step, self.line, Shard(axis)), "seen": [0] * step}

    def steps(self):
        return [int(path.stem[5:]) for path in sorted(self.path("steps").glob("step-*.h5"))]

    def test_steps_are_kept_and_a_damaged_one_is_passed_over(self):
        state = self.state(0)
        with tt.Manager(state, self.path("steps"), every_steps=2, keep_last=2, keep_best=1) as run:
            self.assertEqual(run.step, 0)
            for step in range(1, 10):
                state.update(self.state(step))
                self.assertIsNone(run.end_step(step, metric=step))
        self.assertEqual(self.steps(), [2, 6, 8])
        self.flip_a_bit_of(self.path("steps/step-00000008.h5"), numbers(9, 7) * 8)
        with tt.Manager(state := self.state(0, axis=1), self.path("steps")) as run:
            self.assertEqual((run.step, state["seen"]), (6, [0] * 6))
            self.assert_same(state["w"], numbers(9, 7) * 6)

    def test_a_state_that_lacks_a_key_is_refused_and_the_folder_kept(self):
        with tt.Manager(self.state(1), self.path("steps"), background=False) as run:
            run.save(1)
        with self.assertRaisesRegex(tessera.MismatchError, "has 'seen'.*whole checkpoint"):
            tt.Manager({"w": torch.zeros(9, 7)}, self.path("steps"))
        self.assertEqual(self.steps(), [1])

    def test_a_new_optimizer_resumes_and_steps_as_if_it_had_never_stopped(self):
        def train(axis, steps, folder):
            weights = [placed(numbers(9, 7), self.line, Shard(axis)).requires_grad_() for _ in "ab"]
            own = numbers(self.rank + 1).requires_grad_()
            optimizers = torch.optim.AdamW(weights), torch.optim.SGD([own], momentum=0.5)
            state = {"w": weights, "adam": optimizers[0], "own": tt.PerRank([own, optimizers[1]])}
            with tt.Manager(state, self.path(folder), every_steps=2) as run:
                for step in range(run.step + 1, steps + 1):  # The second weight is never stepped.
                    weights[0].grad = placed(numbers(9, 7) - 9 * step, self.line, Shard(axis))
                    own.grad = torch.full_like(own, step)
                    for optimizer in optimizers:
                        optimizer.step()
                    run.end_step(step)
            return run.step, weights[0], own

        train(0, 2, "stopped")
        resumed, straight = train(1, 3, "stopped"), train(1, 3, "straight")
        self.assertEqual((resumed[0], straight[0]), (2, 0))
        self.assert_same(resumed[1], straight[1])
        self.assert_same(resumed[2], straight[2])

    def test_an_optimizers_dict_is_refused_since_it_would_be_saved_stale(self):
        optimizer = torch.optim.Adam([torch.ones(2, requires_grad=True)])
        part = optimizer.state_dict() if self.rank == 1 else optimizer
        with self.assertRaisesRegex(tessera.ArgumentError, "'adam/param_groups' is from an opt"):
            tt.Manager({"adam": part}, self.path("steps"))

    def test_frequent_failures_make_saves_frequent(self):
        for seconds, saved in (1e12, []), (1e-9, [1, 2]):
            options = {"seconds_between_failures": seconds, "background": False}
            with tt.Manager(self.state(1), self.path("steps"), **options) as run:
                run.end_step(1), run.end_step(2)
            self.assertEqual(self.steps(), saved)

    def test_the_last_case_signals_one_rank_and_all_stop_after_a_durable_save(self):
        # A signal stays caught for the life of the process, so no manager may run after this one.
        with tt.Manager(self.state(1), self.path("steps")) as run:
            self.assertIsNone(run.end_step(1))
            if self.rank == 2:
                signal.raise_signal(signal.SIGUSR1)
            self.assertEqual(run.end_step(2), "SIGUSR1 reached rank 2")
            self.assertEqual((run.durable_step, self.steps()), (2, [2]))


class Transfers(Case):
    def test_each_run_copies_the_values_as_they_are_then(self):
        source = {"w": placed(numbers(7, 5), self.line, Shard(0)), "b": [numbers(3)]}
        target = {
            "w": placed(torch.zeros(7, 5), self.grid, Replicate(), Shard(1)),
            "b": [placed(torch.zeros(3), self.line, Shard(0))],
        }
        with tt.Transfer(source, target) as transfer:
            for scale in (1, 2):
                source["w"].mul_(scale)
                transfer.run()
                self.assert_same(target["w"], numbers(7, 5) * scale)
                self.assert_same(target["b"][0], numbers(3))
            if self.rank == 1:
                source["b"][0].data = torch.zeros(3)
            with self.assertRaisesRegex(tessera.ArgumentError, "other memory"):
                transfer.run()

    def test_between_disjoint_ranks_with_a_cast(self):
        trains, values = self.rank < 2, numbers(7, 5) / 3
        source = {"w": placed(values, self.stages[0], Shard(0))} if trains else {}
        empty = torch.zeros(7, 5, dtype=torch.bfloat16)
        target = {} if trains else {"w": placed(empty, self.stages[1], Shard(1))}
        with self.assertRaises(tessera.MismatchError):
            tt.Transfer(source, target)
        with self.assertRaisesRegex(tessera.MismatchError, "extra"):
            tt.Transfer(source | {"extra": values}, target, cast=True)
        tt.Transfer(source | {"extra": values}, target, cast=True, strict=False).run()
        if not trains:
            self.assert_same(target["w"], values.bfloat16())

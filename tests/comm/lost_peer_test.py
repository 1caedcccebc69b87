"""Over a link, every rank that is left ends by itself when a peer is lost, and says why."""

import itertools
import os
import subprocess
import sys
import tempfile
import unittest

import h5py
import numpy as np

LAUNCH = os.path.join(os.environ["TESSERA_SOURCE"], "tests/harness/socket_launch.py")
PROGRAM = os.path.join(os.environ["TESSERA_TEST_BIN"], "test_lost_peer_link")


def launch(*words, ranks, nodes):
    return subprocess.run(
        [sys.executable, LAUNCH, str(ranks), str(nodes), PROGRAM, *words],
        env=os.environ | {"TESSERA_LOST_PEER_STATUS": "76"},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


class LostPeer(unittest.TestCase):
    def lose(self, *words, ranks, nodes):
        errors = launch(*words, ranks=ranks, nodes=nodes).stderr
        self.assertIn(f"the ranks ended with {'76 ' * (ranks - 1)}-9", errors)
        return errors

    def test_a_failed_callback_ends_the_rank_with_the_callbacks_message(self):
        for call, words in (
            ("agree", "rank 0, in tess_agree: the link's all_gather failed: the socket to rank 1"),
            ("move", "rank 0, in tess_reshard: the link's exchange failed: the socket to rank 1"),
        ):
            self.assertIn(words, self.lose("dies", call, ranks=2, nodes=2))

    def test_a_neighbour_is_known_to_be_dead_before_its_status_is_collected(self):
        errors = self.lose("dies", "move", ranks=2, nodes=1)
        self.assertIn("rank 0, in tess_reshard: rank 1 has died", errors)

    def test_the_loss_reaches_ranks_on_every_node(self):
        self.lose("dies", "move", ranks=5, nodes=2)

    def test_the_timeout_holds_inside_a_callback_and_in_shared_memory(self):
        waited = "in tess_reshard: waited for the ranks that it trades tiles with for more than 0.5"
        for nodes, ending in (2, ", in a callback of the link"), (1, "\n"):
            errors = self.lose("hangs", "move", ranks=2, nodes=nodes)
            self.assertIn(f"{waited} s (TESSERA_TIMEOUT){ending}", errors)

    def test_a_peer_that_dies_at_any_point_of_a_save_leaves_a_whole_checkpoint(self):
        steps = []
        for callbacks in itertools.count():
            with tempfile.TemporaryDirectory() as folder:
                path = os.path.join(folder, "state.h5")
                job = launch(str(callbacks), "save", path, ranks=3, nodes=2)
                with h5py.File(path) as file:
                    np.testing.assert_array_equal(file["rows"][...].ravel(), np.arange(900 * 900))
                    steps.append(int(file["step"][()]))
            if job.returncode == 0:
                break
            self.assertIn("the ranks ended with 76 76 -9", job.stderr)
        self.assertEqual((steps[0], steps[-1], steps), (1, 2, sorted(steps)))


if __name__ == "__main__":
    unittest.main()

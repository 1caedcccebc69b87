"""Complex numbers and 8-bit floats, between Tessera and NumPy, h5py, safetensors and ml_dtypes."""

import importlib.util
import unittest
from pathlib import Path

from support import Case, big_endian, module, np, safetensors_of, tensor

h5py = module("h5py")
safetensors = module("safetensors")

CODES = np.arange(256, dtype="u1")
# For each kind: ml_dtypes' name, and what its specification gives for some codes.
FLOAT8 = {
    "f8_e4m3": ("float8_e4m3fn", {1: 2**-9, 0x38: 1, 0x78: 256, 0xFE: -448, 0x7F: np.nan}),
    "f8_e5m2": ("float8_e5m2", {1: 2**-16, 0x3C: 1, 0x7B: 57344, 0xFC: -np.inf, 0x7D: np.nan}),
    "f8_e4m3fnuz": ("float8_e4m3fnuz", {1: 2**-10, 0x40: 1, 0xFF: -240, 0x80: np.nan}),
    "f8_e5m2fnuz": ("float8_e5m2fnuz", {1: 2**-17, 0x7C: 32768, 0xFF: -57344, 0x80: np.nan}),
    "f8_e8m0": ("float8_e8m0fnu", {0: 2**-127, 127: 1, 254: 2**127, 255: np.nan}),
}


def any_bits(dtype, shape):
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(0).bytes(count), dtype).reshape(shape)


class StorageDtypes(Case):
    def write_all_codes(self):
        header = {
            name: tensor(name.upper(), [256], 256 * i, 256 * (i + 1))
            for i, name in enumerate(FLOAT8)
        }
        Path("a.safetensors").write_bytes(safetensors_of(header, CODES.tobytes() * len(FLOAT8)))

    def shown(self, name):
        values = self.json_of("show", "a.safetensors", name)["values"]
        return np.array([float(value) for value in values], "f4")

    def test_complex_arrays_of_numpy_and_h5py_keep_their_bits(self):
        for dtype in ["<c8", "<c16"]:
            array = any_bits(dtype, (301, 457))
            np.save("a.npy", np.asfortranarray(big_endian(array)))
            self.tessera("convert", "a.npy", "a.h5", ranks=3)
            with h5py.File("a.h5") as file:
                self.assert_same(file["array"][()], array)
            with h5py.File("plain.h5", "w") as file:
                file["little"] = array
                file.create_dataset("big", data=big_endian(array), compression="gzip")
            for name in ["little", "big"]:
                self.tessera("convert", "plain.h5", "b.npy", "--name", name)
                self.assert_same(np.load("b.npy"), array, name)

    def test_safetensors_has_c64_and_no_c128(self):
        array = any_bits("<c8", (3, 5))
        np.save("a.npy", array)
        self.tessera("convert", "a.npy", "a.safetensors")
        [(_, found)] = safetensors.deserialize(Path("a.safetensors").read_bytes())
        self.assertEqual((found["dtype"], bytes(found["data"])), ("C64", array.tobytes()))
        np.save("wide.npy", np.zeros(2, "c16"))
        for path in ["b.safetensors", "b.safetensors.index.json", "b.bincode"]:
            self.assertIn("has no c128", self.tessera("convert", "wide.npy", path, status=1).stderr)
        self.assertEqual(list(Path().glob("b*")), [])

    def test_float8_keeps_its_kind_and_codes_through_hdf5(self):
        self.write_all_codes()
        self.tessera("convert", "a.safetensors", "a.h5")
        with h5py.File("a.h5") as file, h5py.File("plain.h5", "w") as plain:
            for name in FLOAT8:
                self.assertEqual(file[name].dtype.names, (name,))
                self.assert_same(file[name][()].view("u1"), CODES)
                plain[name] = file[name][()]
        self.tessera("convert", "plain.h5", "b.safetensors")
        found = safetensors.deserialize(Path("b.safetensors").read_bytes())
        self.assertEqual(
            {name: (entry["dtype"], bytes(entry["data"])) for name, entry in found},
            {name: (name.upper(), CODES.tobytes()) for name in FLOAT8},
        )

    def test_float8_shows_the_specified_values(self):
        self.write_all_codes()
        for name, (_, values) in FLOAT8.items():
            expected = np.array([float(value) for value in values.values()])
            np.testing.assert_array_equal(self.shown(name)[list(values)], expected, name)

    @unittest.skipUnless(importlib.util.find_spec("ml_dtypes"), "there is no ml_dtypes")
    def test_float8_shows_the_values_of_ml_dtypes(self):
        self.write_all_codes()
        for name, (theirs, _) in FLOAT8.items():
            expected = CODES.view(getattr(module("ml_dtypes"), theirs)).astype("f4")
            np.testing.assert_array_equal(self.shown(name), expected, name)

    def test_show_and_diff_see_the_imaginary_part(self):
        np.save("a.npy", np.array([0.1 - 2j, complex(np.inf, np.nan), 3], "c8"))
        values = self.json_of("show", "a.npy")["values"]
        self.assertEqual(values, [[0.1, -2], ["inf", "nan"], [3, 0]])
        self.assertEqual(self.tessera("show", "a.npy", "--count", 1).stdout, "[0] 0.1-2j\n")
        self.assertIn("[0.1000-2.0000j, inf+nanj, ", self.tessera("show", "a.npy").stdout)
        np.save("b.npy", np.array([0.1 - 2j, complex(np.inf, np.nan), 6 + 4j], "c8"))
        text = self.tessera("diff", "a.npy", "b.npy", status=1).stdout
        self.assertIn("1 of 3 values differ, by up to 5; at [2], 3+0j and 6+4j", text)
        self.tessera("diff", "a.npy", "b.npy", "--atol", 5)
        self.tessera("diff", "a.npy", "b.npy", "--atol", 4.9, status=1)

    def test_diff_compares_complex_with_real_past_one_block(self):
        values = np.arange(2**20 + 5, dtype="c16")
        np.save("real.npy", values.real.astype("f4"))
        values[-1] += 1j
        np.save("a.npy", values)
        [found] = self.json_of("diff", "a.npy", "real.npy", "--any-dtype", status=1)["differences"]
        self.assertEqual((found["count"], found["first"], found["largest"]), (1, [2**20 + 4], 1))


if __name__ == "__main__":
    unittest.main()

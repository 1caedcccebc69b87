"""Tessera reads what h5py, safetensors and NumPy write, on three ranks, and they read its files."""

import json
import os
import shutil
import struct
import unittest
from pathlib import Path

from support import (
    DTYPES,
    Case,
    big_endian,
    bincode,
    bincode_of,
    launch,
    module,
    np,
    npy_of,
    sample,
)

h5py = module("h5py")
safetensors = module("safetensors")
safetensors_numpy = module("safetensors.numpy")

COPY = os.path.join(os.environ["TESSERA_TEST_BIN"], "test_formats_copy")
SHAPES = [(), (0,), (3, 0, 2), (1,), (5, 7), (2, 1, 3, 1, 2, 2, 1, 3)]
ARRAYS = (
    {dtype: sample(dtype, (4, 3, 5), seed) for seed, dtype in enumerate(DTYPES)}
    | {f"shape/{i}": sample("f32", shape, i) for i, shape in enumerate(SHAPES)}
    | {"a group/模型 wéight": sample("f32", (701, 1013))}
)


class Exchange(Case):
    def copy(self, jobs, ranks=3):
        """Each job is (IN, OUT, FORMAT), and for bincode also (DTYPE, NDIM)."""
        words = [w for i, o, f, *hint in jobs for w in (i, *(hint or ["u8", 0]), o, f)]
        result = launch([COPY, *words], ranks)
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def assert_holds(self, path, arrays):
        if path.endswith(".safetensors"):
            found = safetensors_numpy.load_file(path)
        else:
            found = {}
            with h5py.File(path) as file:

                def take(name, node):
                    if isinstance(node, h5py.Dataset) and not name.startswith("_tessera/"):
                        found[name] = node[()]

                file.visititems(take)
        self.assertEqual(set(found), set(arrays), path)
        for name, array in arrays.items():
            self.assert_same(found[name], array, f"{name} of {path}")

    def test_hdf5_in_every_storage(self):
        smooth = {"smooth": np.arange(300_000, dtype="<i4").reshape(600, 500) // 7}
        storages = {
            "plain": {},
            "chunked": {"chunks": True},
            "gzip": {"compression": "gzip", "compression_opts": 1, "shuffle": True},
            "lzf": {"compression": "lzf", "fletcher32": True},
        }
        for index, (label, options) in enumerate(storages.items()):
            libver = ("v110", "v110") if index == 1 else None
            with h5py.File(
                f"{label}.h5", "w", libver=libver, userblock_size=512 * index & 1024
            ) as f:
                for name, array in (ARRAYS | smooth).items():
                    storage = options if array.size > 1 else {}
                    f.create_dataset(name, data=array, **storage)
                    f.create_dataset(f"big/{name}", data=big_endian(array), **storage)
        self.copy((f"{label}.h5", f"{label}.safetensors", "safetensors") for label in storages)
        both = {p + name: a for name, a in (ARRAYS | smooth).items() for p in ["", "big/"]}
        for label in storages:
            self.assert_holds(f"{label}.safetensors", both)

    def test_hdf5_links_enumerations_and_what_was_never_written(self):
        with h5py.File("in.h5", "w") as file:
            file["w"] = weight = sample("f32", (8, 4))
            file["hard"] = file["w"]
            file["soft"] = h5py.SoftLink("/w")
            file.create_group("empty")["cycle"] = file["/"]
            file["w"].attrs["unit"] = "m"
            file["type"] = np.dtype("f4")
            colours = h5py.enum_dtype({"red": 1, "blue": 300}, basetype=">i2")
            file.create_dataset("colours", data=[300, 1], dtype=colours)
            file.create_dataset("unwritten", (3,), "i4", fillvalue=7)
            file.create_dataset("grown", (5,), "u1", chunks=(2,), maxshape=(None,))[2] = 9
        self.copy([("in.h5", "out.safetensors", "safetensors")])
        expected = dict.fromkeys(["w", "hard", "soft"], weight) | {
            "colours": np.array([300, 1], "i2"),
            "unwritten": np.full(3, 7, "i4"),
            "grown": np.array([0, 0, 9, 0, 0], "u1"),
        }
        self.assert_holds("out.safetensors", expected)

    def test_safetensors_single_and_sharded_become_hdf5(self):
        safetensors_numpy.save_file(ARRAYS, "in.safetensors", {"format": "pt"})
        # As in Hugging Face's cache, a shard is a link to a file elsewhere.
        os.makedirs("model/more")
        files = {name: f"more/{i % 3} of 3.safetensors" for i, name in enumerate(ARRAYS)}
        for i, path in enumerate(set(files.values())):
            part = {name: array for name, array in ARRAYS.items() if files[name] == path}
            safetensors_numpy.save_file(part, f"blob{i}")
            os.symlink(f"../../blob{i}", f"model/{path}")
        text = json.dumps({"metadata": {"total_size": 1}, "weight_map": files}, indent=2)
        Path("model/index.json").write_text(text)
        Path("model/edited.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
        self.copy(
            [
                ("in.safetensors", "plain.h5", "hdf5"),
                ("model/index.json", "checkpoint.h5", "checkpoint"),
                ("model/edited.json", "out.safetensors", "safetensors"),
            ]
        )
        for path in ["plain.h5", "checkpoint.h5", "out.safetensors"]:
            self.assert_holds(path, ARRAYS)
        with h5py.File("plain.h5") as file:
            self.assertNotIn("_tessera", file)

        content = Path("out.safetensors").read_bytes()
        (length,) = struct.unpack_from("<Q", content)
        header = json.loads(content[8 : 8 + length])
        self.assertEqual(header.pop("__metadata__"), {"format": "pt"})
        for name, entry in header.items():
            self.assertEqual((8 + length + entry["data_offsets"][0]) % ARRAYS[name].itemsize, 0)

    def test_safetensors_reads_the_shards_of_an_index(self):
        sizes = {"a": 0, "b": 300_000, "b/c": 100_000, "d": 150_000, "e": 0, "é": 1}
        arrays = {name: sample("f32", (size,), size) for name, size in sizes.items()}
        safetensors_numpy.save_file(arrays, "in.safetensors")
        os.mkdir("out")
        index = Path("out/model.safetensors.index.json")
        self.tessera("convert", "in.safetensors", index, "--shard-mb", 1, ranks=2)
        shards = {
            f"model-0000{i + 1}-of-00003.safetensors": names
            for i, names in enumerate([["a", "b"], ["b/c", "d", "e"], ["é"]])
        }
        self.assertEqual(set(os.listdir("out")), {index.name, *shards})
        self.assertEqual(
            json.loads(index.read_bytes()),
            {
                "metadata": {"total_size": 4 * sum(sizes.values())},
                "weight_map": {name: path for path, names in shards.items() for name in names},
            },
        )
        for path, names in shards.items():
            self.assert_holds(f"out/{path}", {name: arrays[name] for name in names})

    def test_h5dump_reads_plain_hdf5(self):
        if not shutil.which("h5dump"):
            self.skipTest("there is no h5dump")
        np.save("in.npy", sample("i32", (50, 7)))
        self.tessera("convert", "in.npy", "out.h5", "--to", "hdf5")
        result = launch(["h5dump", "-d", "/array", "-b", "LE", "-o", "raw", "out.h5"])
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertEqual(Path("raw").read_bytes(), np.load("in.npy").tobytes())

    def test_npy_in_every_order_and_version(self):
        arrays = [*ARRAYS.values(), sample("i16", (2500, 3, 90)), sample("f64", (3, 70_001))]
        expected = {}
        for i, array in enumerate(arrays):
            for turn in range(4):
                stored = array.copy("F" if turn & 1 else "C")
                expected[f"{i}-{turn}"] = array
                with open(f"{i}-{turn}.npy", "wb") as file:
                    version = (1 + (i + turn) % 3, 0)
                    np.lib.format.write_array(
                        file, big_endian(stored) if turn & 2 else stored, version
                    )
        others = {
            "python2": ("{'descr': '<i2', 'fortran_order': False, 'shape': (1L, 2L), }\n", "i2"),
            "by-hand": ('{"shape":(1,2),"fortran_order":True,"descr":"=u2"}', "u2"),
        }
        for name, (header, dtype) in others.items():
            Path(f"{name}.npy").write_bytes(npy_of(header, b"\1\0\2\0"))
            expected[name] = np.array([[1, 2]], dtype)
        np.save("loose.npy", np.array([0, 1, 2], "u1").view("?"))
        expected["loose"] = np.array([False, True, True])
        self.copy((f"{name}.npy", f"{name}.out.npy", "npy") for name in expected)
        for name, array in expected.items():
            self.assert_same(
                np.load(f"{name}.out.npy", mmap_mode="r" if array.size else None), array, name
            )

    def test_bincode_of_every_dtype_and_any_strides(self):
        cases = [(bincode_of(a), a) for a in ARRAYS.values() if a.dtype != "f2"]
        for dtype in ["i16", "u16", "i32", "u32", "i64", "u64"]:
            limits = np.iinfo(DTYPES[dtype])
            edges = [limits.min, limits.max, -126, -125, 0, 125, 126, 250, 251, 2**15, 2**16, 2**32]
            array = np.array([n for n in edges if limits.min <= n <= limits.max], DTYPES[dtype])
            cases.append((bincode_of(array), array))
        layouts = [
            ((150, 1001), (1001, 1)),
            ((150, 1001), (1, 150)),
            ((7, 5, 3), (1, 4000, 700)),
            ((4, 1, 5), (0, 2**63, 2)),
            ((6, 6), (1, 1)),
        ]
        for dtype in ["i64", "f32"]:
            data = sample(dtype, (150 * 1001,))
            for shape, strides in layouts:
                steps = [stride % 2**63 * data.itemsize for stride in strides]
                view = np.lib.stride_tricks.as_strided(data, shape, steps)
                stored = data if view.size == data.size else data[:20_000]
                cases.append((bincode(shape, strides, stored), view))
        names = {dtype: name for name, dtype in DTYPES.items()}
        jobs = []
        for i, (content, array) in enumerate(cases):
            Path(f"{i}.bincode").write_bytes(content)
            jobs.append((f"{i}.bincode", f"{i}.npy", "npy", names[array.dtype], array.ndim))
            jobs.append((f"{i}.npy", f"{i}.out.bincode", "bincode"))
        self.copy(jobs)
        for i, (_, array) in enumerate(cases):
            self.assert_same(np.load(f"{i}.npy"), array, i)
            self.assertTrue(Path(f"{i}.out.bincode").read_bytes() == bincode_of(array), i)

    def test_bf16_survives_hdf5_and_safetensors(self):
        bits = np.array([0x0000, 0x3F80, 0x4000, 0x4040], "<u2")
        header = b'{"w":{"dtype":"BF16","shape":[4],"data_offsets":[0,8]}} '
        Path("in.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bits.tobytes())
        self.copy([("in.safetensors", "a.h5", "hdf5"), ("a.h5", "b.safetensors", "safetensors")], 2)
        with h5py.File("a.h5") as file:
            self.assertEqual(file["w"][:].tolist(), [0, 1, 2, 3])
        ((name, found),) = safetensors.deserialize(Path("b.safetensors").read_bytes())
        self.assertEqual(
            (name, found["dtype"], bytes(found["data"])), ("w", "BF16", bits.tobytes())
        )


if __name__ == "__main__":
    unittest.main()

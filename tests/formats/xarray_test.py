"""xarray opens a checkpoint with its dimensions and units, and `convert` keeps xarray's own."""

import unittest
import warnings

from support import Case, module, np, simulated

xarray = module("xarray")
module("h5netcdf")


def dataset(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return xarray.load_dataset(path, engine="h5netcdf", **options)


class Xarray(Case):
    def test_a_run_has_named_dimensions_and_units(self):
        self.simulate("run", ranks=2)
        for step in 1, 2, 3:
            path, expected = f"run/step-{step:08}.h5", simulated(step)
            fields, dust = dataset(path), dataset(path, group="dust")
            self.assertEqual(dict(fields.sizes), {"z": 2, "y": 4, "x": 5, "component": 3})
            self.assertEqual(set(fields.data_vars), {"temperature", "wind"})
            self.assertEqual(set(fields.coords), {"x", "y"})
            self.assertEqual(fields.temperature.dims, ("z", "y", "x"))
            self.assertEqual((fields.temperature.units, fields.y.units), ("°C", "km"))
            self.assertEqual(fields.attrs, {"time": step / 8})
            picked = fields.temperature.sel(x=expected["x"][3], y=expected["y"][1])
            self.assert_same(picked, expected["temperature"][:, 1, 3])
            self.assertEqual(dust.position.dims, ("particle", "component"))
            self.assert_same(dust.mass, expected["dust/mass"])

    def test_axes_without_names_open_with_phony_dims(self):
        np.savez("a.npz", ids=np.arange(3))
        self.tessera("convert", "a.npz", "a.h5")
        self.assert_same(dataset("a.h5", phony_dims="sort").ids, np.arange(3))

    def test_a_netcdf_file_is_the_same_dataset_once_converted(self):
        rain = (("lat", "station"), np.arange(6.0).reshape(2, 3), {"units": "mm"})
        coordinates = {"lat": ("lat", [10.0, 20.0], {"units": "degrees"}), "unused": [1, 2, 3, 4]}
        original = xarray.Dataset({"rain": rain, "total": 7}, coordinates, {"title": "wet"})
        original.to_netcdf("a.nc", engine="h5netcdf")
        warning = self.tessera("convert", "a.nc", "a.h5").stderr
        self.assertEqual(warning.count("the attribute"), warning.count("_NCProperties"), warning)
        names = [entry["name"] for entry in self.json_of("inspect", "a.h5")["arrays"]]
        self.assertEqual(names, ["lat", "rain", "total", "unused"])
        copy = dataset("a.h5")
        for variable in copy.variables.values():
            variable.attrs.pop("DIMENSION_LABELS", None)
        xarray.testing.assert_identical(copy, original)


if __name__ == "__main__":
    unittest.main()

"""Other registrations, each a whole process in their own environment: `python peers.py NAME FIXED MOVING FOLDER START`.

Like ours, each aligns, deforms, and writes transform.nrrd and warped.nrrd. Unlike ours, each is told how to start:
with an affine alignment from the centres of mass (`centres`) or from where the scans lie (`identity`), or `none`.
"""

import subprocess
import sys
from pathlib import Path

name, fixed, moving, folder, start = sys.argv[1:]
_THIN_SLICES = 24


def isotropic(path, mm=None):
    import numpy as np
    import SimpleITK as sitk

    image = sitk.ReadImage(path, sitk.sitkFloat32)
    mm = mm or float(np.cbrt(np.prod(image.GetSpacing())))
    extent_mm = np.multiply(image.GetSize(), image.GetSpacing())
    origin_mm = image.TransformContinuousIndexToPhysicalPoint(mm / 2 / np.array(image.GetSpacing()) - 0.5)
    geometry = np.ceil(extent_mm / mm).astype(int).tolist(), sitk.Transform(), sitk.sitkLinear, origin_mm, [mm] * 3
    return sitk.Resample(image, *geometry, image.GetDirection(), 0, sitk.sitkFloat32, True)


def thick_enough(least_slices=_THIN_SLICES):
    """The two files, or for a stack too thin for a pyramid of voxels, copies with as many slices as it needs."""
    import SimpleITK as sitk

    header = sitk.ImageFileReader()
    header.SetFileName(fixed)
    header.ReadImageInformation()
    if header.GetSize()[2] >= least_slices:
        return fixed, moving
    copies = f"{folder}/fixed.nrrd", f"{folder}/moving.nrrd"
    for path, copy in zip((fixed, moving), copies, strict=True):
        sitk.WriteImage(isotropic(path, header.GetSpacing()[0]), copy)
    return copies


def run_greedy(options):
    from picsl_greedy import Greedy3D

    Greedy3D().execute(f"-V 0 -float {options}")


def greedy_affine():
    """The options that apply it."""
    if start == "none":
        return ""
    pair = f"-m NCC 2x2x2 -i {fixed} {moving}"
    if start == "centres":
        run_greedy(f"{pair} -moments 1 -o {folder}/centres.mat")
    initial = f"-ia {folder}/centres.mat" if start == "centres" else "-ia-identity"
    run_greedy(f"{pair} -a -dof 12 {initial} -n 100x50x0 -o {folder}/affine.mat")
    return f"{folder}/affine.mat"


def greedy_outputs(affine):
    outputs = f"-rm {moving} {folder}/warped.nrrd -rc {folder}/transform.nrrd"
    run_greedy(f"-rf {fixed} {outputs} -r {folder}/warp.nrrd {affine}")


def greedy():
    affine, (first, second) = greedy_affine(), thick_enough()
    initial = f"-it {affine}" if affine else ""
    run_greedy(f"-m NCC 2x2x2 -i {first} {second} {initial} -n 100x100x50x10 -o {folder}/warp.nrrd")
    greedy_outputs(affine)


def convexadam():
    """With its defaults. It has no affine stage and works in voxels, so it gets greedy's and isotropic ones."""
    import numpy as np
    import SimpleITK as sitk
    from convexAdam.convex_adam_MIND import convex_adam_pt

    affine, original = greedy_affine(), sitk.ReadImage(fixed)
    padding = sitk.GetArrayViewFromImage(original).min()
    run_greedy(f"-rf {fixed} -rb {padding} -rm {moving} {folder}/aligned.nrrd -r {affine}")
    mm = original.GetSpacing()[0] if original.GetDepth() < _THIN_SLICES else None
    images = isotropic(fixed, mm), isotropic(f"{folder}/aligned.nrrd", mm)
    to_mm = images[0].GetSpacing()[0] * np.reshape(original.GetDirection(), (3, 3)).T
    field = sitk.GetImageFromArray((convex_adam_pt(*images)[..., ::-1] @ to_mm).astype(np.float32), isVector=True)
    field.CopyInformation(images[0])
    sitk.WriteImage(field, f"{folder}/warp.nrrd")
    greedy_outputs(affine)


def elastix():
    """Its rigid, affine and B-spline maps, sampled in the anatomy, with knots down to 8 mm or 22,000 in all."""
    import itk
    import numpy as np
    from scipy import ndimage

    images, maps = [itk.imread(each, itk.F) for each in (fixed, moving)], itk.ParameterObject.New()
    smoothed = ndimage.uniform_filter(itk.array_view_from_image(images[0]), 3)
    low, high = np.percentile(smoothed, (1, 99.5))
    anatomy = itk.image_from_array(ndimage.maximum_filter(smoothed > low + 0.1 * (high - low), 5).astype(np.uint8))
    anatomy.CopyInformation(images[0])
    knot_mm = max(8.0, float(np.cbrt(np.prod(images[0].shape) * np.prod(tuple(images[0].GetSpacing())) / 22_000)))
    stages = [] if start == "none" else [maps.GetDefaultParameterMap(each, 3) for each in ("rigid", "affine")]
    spline = maps.GetDefaultParameterMap("bspline", 4, knot_mm)
    spline["GridSpacingSchedule"], spline["MaximumNumberOfIterations"] = ["8", "4", "2", "1"], ["400"]
    spline["Metric1Weight"] = ["5"]
    spacing_mm = np.array(images[0].GetSpacing())
    for each in (*stages, spline):
        # Thick slices are blurred less, so that each level is about as fine along every axis.
        factors = 2 ** np.arange(int(each["NumberOfResolutions"][0]))[::-1, None] * spacing_mm.min() / spacing_mm
        each["ImagePyramidSchedule"] = [str(round(factor)) for factor in factors.clip(min=1).ravel()]
        each["AutomaticTransformInitialization"] = [str(start == "centres" and each is stages[0]).lower()]
        each["AutomaticTransformInitializationMethod"] = ["CenterOfGravity"]
        each["FinalBSplineInterpolationOrder"], each["RequiredRatioOfValidSamples"] = ["1"], ["0.05"]
        each["ErodeMask"], each["MaximumNumberOfSamplingAttempts"] = ["false"], ["8"]
        maps.AddParameterMap(each)
    warped, found = itk.elastix_registration_method(*images, parameter_object=maps, fixed_mask=anatomy)
    itk.imwrite(warped, f"{folder}/warped.nrrd")
    itk.imwrite(
        itk.transformix_deformation_field(images[1], found, output_directory=folder), f"{folder}/transform.nrrd"
    )


def ants():
    """SyN with cross-correlation, 100x50x0."""
    import ants

    images = ants.image_read(fixed), ants.image_read(moving)
    options = {"syn_metric": "CC", "syn_sampling": 2, "reg_iterations": (100, 50, 0), "outprefix": f"{folder}/ants"}
    kind, initial = "SyNOnly" if start == "none" else "SyN", None if start == "centres" else "identity"
    found = ants.registration(*map(ants.image_read, thick_enough()), kind, initial, **options)
    ants.image_write(ants.apply_transforms(*images, found["fwdtransforms"]), f"{folder}/warped.nrrd")
    field = ants.apply_transforms(*images, found["fwdtransforms"], compose=f"{folder}/whole")
    ants.image_write(ants.image_read(field), f"{folder}/transform.nrrd")


def fireants():
    """Its greedy registration with local correlation, from greedy's affine, which is the faster on a CPU."""
    import SimpleITK as sitk
    import torch
    from fireants.io import BatchedImages, Image
    from fireants.registration.greedy import GreedyRegistration

    affine, (first, second) = greedy_affine(), thick_enough(32)
    padding = sitk.GetArrayFromImage(sitk.ReadImage(second)).min()
    run_greedy(f"-rf {first} -rb {padding} -rm {second} {folder}/aligned.nrrd -r {affine}")
    device, finest_steps = ("cuda", 25) if torch.cuda.is_available() else ("cpu", 5)
    images = (BatchedImages([Image.load_file(each, device=device)]) for each in (first, f"{folder}/aligned.nrrd"))
    found = GreedyRegistration([8, 4, 2, 1], [200, 100, 50, finest_steps], *images, progress_bar=False)
    found.optimize()
    found.save_as_ants_transforms(f"{folder}/warp.nii")
    sitk.WriteImage(sitk.ReadImage(f"{folder}/warp.nii"), f"{folder}/warp.nrrd")
    greedy_outputs(affine)


def plastimatch():
    """From greedy's affine, B-splines by squared differences, with knots at 60, 30 and 15 mm."""
    import SimpleITK as sitk

    affine, padding = greedy_affine(), sitk.GetArrayFromImage(sitk.ReadImage(moving)).min()
    run_greedy(f"-rf {fixed} -rb {padding} -rm {moving} {folder}/aligned.nrrd -r {affine}")
    lines = ["[GLOBAL]", f"fixed={fixed}", f"moving={folder}/aligned.nrrd", f"vf_out={folder}/warp.nrrd"]
    for knot_mm, voxel_mm in ((60, 6), (30, 4), (15, 2)):
        lines += ["[STAGE]", "xform=bspline", "impl=plastimatch", "metric=mse", "max_its=40"]
        lines += ["regularization_lambda=0.005", f"grid_spac={knot_mm} {knot_mm} {knot_mm}"]
        lines += [f"res_mm={voxel_mm} {voxel_mm} {voxel_mm}"]
    Path(folder, "commands.txt").write_text("\n".join(lines) + "\n")
    subprocess.run([Path(sys.executable).with_name("plastimatch"), "register", f"{folder}/commands.txt"], check=True)
    greedy_outputs(affine)


globals()[name]()

"""Other registrations, each a whole process in their own environment: `python peers.py NAME FIXED MOVING FOLDER START`.

Like ours, each aligns, deforms, and writes transform.nrrd and warped.nrrd. Unlike ours, each is told how to start:
from the scans' centres of mass (`centres`) or from where they lie (`identity`).
"""

import sys

name, fixed, moving, folder, start = sys.argv[1:]
GREEDY = f"-V 0 -float -m NCC 2x2x2 -i {fixed} {moving}"


def greedy_affine():
    from picsl_greedy import Greedy3D

    if start == "centres":
        Greedy3D().execute(f"{GREEDY} -moments 1 -o {folder}/centres.mat")
    initial = f"-ia {folder}/centres.mat" if start == "centres" else "-ia-identity"
    Greedy3D().execute(f"{GREEDY} -a -dof 12 {initial} -n 100x50x0 -o {folder}/affine.mat")
    return Greedy3D


def greedy_outputs(program, warp):
    outputs = f"-rm {moving} {folder}/warped.nrrd -rc {folder}/transform.nrrd"
    program().execute(f"-V 0 -float -rf {fixed} {outputs} -r {warp} {folder}/affine.mat")


def greedy():
    program = greedy_affine()
    program().execute(f"{GREEDY} -it {folder}/affine.mat -n 100x100x50x10 -o {folder}/warp.nrrd")
    greedy_outputs(program, f"{folder}/warp.nrrd")


def convexadam():
    """With its defaults. It has no affine stage and works in voxels, so it gets greedy's and isotropic ones."""
    import numpy as np
    import SimpleITK as sitk
    from convexAdam.convex_adam_MIND import convex_adam_pt

    program, first = greedy_affine(), sitk.ReadImage(fixed, sitk.sitkFloat32)
    aligned = f"-rb {sitk.GetArrayViewFromImage(first).min()} -rm {moving} {folder}/aligned.nrrd"
    program().execute(f"-V 0 -float -rf {fixed} {aligned} -r {folder}/affine.mat")
    voxel_mm = float(np.cbrt(np.prod(first.GetSpacing())))
    size = np.ceil(np.multiply(first.GetSize(), first.GetSpacing()) / voxel_mm).astype(int).tolist()
    geometry = size, sitk.Transform(), sitk.sitkLinear, first.GetOrigin(), [voxel_mm] * 3, first.GetDirection()
    images = [
        sitk.Resample(each, *geometry, 0, sitk.sitkFloat32, True)
        for each in (first, sitk.ReadImage(f"{folder}/aligned.nrrd"))
    ]
    offsets_mm = convex_adam_pt(*images)[..., ::-1] * voxel_mm @ np.reshape(first.GetDirection(), (3, 3)).T
    field = sitk.GetImageFromArray(offsets_mm.astype(np.float32), isVector=True)
    field.CopyInformation(images[0])
    sitk.WriteImage(field, f"{folder}/warp.nrrd")
    greedy_outputs(program, f"{folder}/warp.nrrd")


def elastix():
    """Its default affine and B-spline maps, with knots every 8 mm, or on a large scan as many as take a minute."""
    import itk
    import numpy as np

    images, maps = [itk.imread(each, itk.F) for each in (fixed, moving)], itk.ParameterObject.New()
    knot_mm = max(8.0, float(np.cbrt(np.prod(images[0].shape) * np.prod(tuple(images[0].GetSpacing())) / 22_000)))
    affine = maps.GetDefaultParameterMap("affine")
    affine["AutomaticTransformInitialization"] = [str(start == "centres").lower()]
    affine["AutomaticTransformInitializationMethod"] = ["CenterOfGravity"]
    for each in (affine, maps.GetDefaultParameterMap("bspline", 4, knot_mm)):
        each["FinalBSplineInterpolationOrder"], each["RequiredRatioOfValidSamples"] = ["1"], ["0.05"]
        maps.AddParameterMap(each)
    warped, found = itk.elastix_registration_method(*images, parameter_object=maps)
    itk.imwrite(warped, f"{folder}/warped.nrrd")
    itk.imwrite(
        itk.transformix_deformation_field(images[1], found, output_directory=folder), f"{folder}/transform.nrrd"
    )


def ants():
    """SyN with cross-correlation, 100x50x0."""
    import ants

    images = ants.image_read(fixed), ants.image_read(moving)
    options = {"syn_metric": "CC", "syn_sampling": 2, "reg_iterations": (100, 50, 0), "outprefix": f"{folder}/ants"}
    found = ants.registration(*images, "SyN", None if start == "centres" else "identity", **options)
    ants.image_write(found["warpedmovout"], f"{folder}/warped.nrrd")
    field = ants.apply_transforms(*images, found["fwdtransforms"], compose=f"{folder}/whole")
    ants.image_write(ants.image_read(field), f"{folder}/transform.nrrd")


globals()[name]()

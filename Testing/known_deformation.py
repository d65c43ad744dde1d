"""Image pairs with a known mapping, made with SimpleITK and scipy alone so that they owe nothing to the product."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage


def random_field(image, region, seed, rms_mm=6.0, smoothness_mm=30.0):
    """A smooth displacement on `image`'s grid whose length has this rms inside `region`. It does not fold there."""
    generator = np.random.default_rng(seed)
    spacing_mm = np.array(image.GetSpacing())[::-1]
    while True:
        noise = np.fft.rfftn(generator.standard_normal((3, *region.shape)), axes=(1, 2, 3))
        smooth = ndimage.fourier_gaussian(noise, (0, *smoothness_mm / spacing_mm), n=region.shape[2])
        vectors = np.moveaxis(np.fft.irfftn(smooth, region.shape, axes=(1, 2, 3)), 0, 3)
        field = sitk.GetImageFromArray(vectors * rms_mm / np.sqrt((vectors[region] ** 2).sum(1).mean()), isVector=True)
        field.CopyInformation(image)
        if jacobians(field)[region].min() > 0.2:
            return field


def jacobians(field):
    spacing_mm, axes = field.GetSpacing(), np.reshape(field.GetDirection(), (3, 3))
    along_axes = sitk.GetArrayFromImage(field) @ axes
    slopes = np.stack([np.gradient(along_axes, spacing_mm[n], axis=2 - n) for n in range(3)], -1)
    return np.linalg.det(slopes + np.eye(3))


def through(image, field, outside=0.0):
    transform = sitk.DisplacementFieldTransform(sitk.Image(field))
    return sitk.Resample(image, field, transform, sitk.sitkLinear, outside, sitk.sitkFloat32)


def noisy(image, seed, sigma=20.0):
    values = sitk.GetArrayFromImage(image)
    result = sitk.GetImageFromArray((values + np.random.default_rng(seed).normal(0, sigma, values.shape)).astype("f"))
    result.CopyInformation(image)
    return result


def deformed_patient(folder, seed, **field_options):
    """The fixed and moving CT, the true field from the first to the second, and the fixed anatomy's true dose."""
    ct, dose = (sitk.ReadImage(folder / f"{name}.nrrd") for name in ("ct", "dose"))
    field = random_field(ct, sitk.GetArrayFromImage(dose) > 0, seed, **field_options)
    true_gy = sitk.GetArrayFromImage(through(dose, field))
    return noisy(through(ct, field, -1024.0), seed + 1), noisy(ct, seed + 2), field, true_gy


def errors_mm(found, field, region):
    return np.linalg.norm(found - sitk.GetArrayFromImage(field), axis=3)[region]

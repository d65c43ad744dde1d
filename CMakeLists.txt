cmake_minimum_required(VERSION 3.20.6...3.28 FATAL_ERROR)

project(DoseConfidence)

set(EXTENSION_HOMEPAGE "https://github.com/DoseConfidence/SlicerDoseConfidence")
set(EXTENSION_CONTRIBUTORS "The DoseConfidence developers")
set(EXTENSION_DESCRIPTION "Registers two scans, maps dose between them with its uncertainty, and tells whether a contour edit crosses a dose limit.")
set(EXTENSION_ICONURL "https://raw.githubusercontent.com/DoseConfidence/SlicerDoseConfidence/main/DoseConfidence.png")
set(EXTENSION_SCREENSHOTURLS "https://raw.githubusercontent.com/DoseConfidence/SlicerDoseConfidence/main/docs/images/DoseUncertainty.png")
set(EXTENSION_DEPENDS "PyTorch")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(doseconfidence)
add_subdirectory(QueryPhiRegistration)
add_subdirectory(DoseUncertainty)
add_subdirectory(ContourImpact)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})

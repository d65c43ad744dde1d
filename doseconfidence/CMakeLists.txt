# The shared core, installed as a package beside the module files.
file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
file(GLOB_RECURSE resources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  *.css *.csv *.json *.npy *.png *.safetensors *.typed *.ui
  )
slicerMacroBuildScriptedModule(NAME doseconfidence SCRIPTS ${scripts} RESOURCES ${resources} WITH_SUBDIR)

slicerMacroBuildScriptedModule(
  NAME ContourImpact
  SCRIPTS
    ContourImpact.py
  RESOURCES
    Resources/Icons/ContourImpact.png
    Resources/UI/ContourImpact.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ContourImpact.py)
endif()

slicerMacroBuildScriptedModule(
  NAME QueryPhiRegistration
  SCRIPTS
    QueryPhiRegistration.py
  RESOURCES
    Resources/Icons/QueryPhiRegistration.png
    Resources/UI/QueryPhiRegistration.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT QueryPhiRegistration.py)
endif()

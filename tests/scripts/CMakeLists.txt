foreach(name
    PassesIncludesOfFoldersThatAreUsedDirectlyOrThroughOthers
    NamesAnIncludeOfAHigherFolder
    NamesAnIncludeOfAnEarlierFolderThatIsNotUsed
    NamesAFolderThatIsNotDeclared)
  add_test(NAME CheckLayers.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_layers_test.sh ${name})
  set_tests_properties(CheckLayers.${name} PROPERTIES LABELS scripts TIMEOUT 60 SKIP_RETURN_CODE 77)
endforeach()

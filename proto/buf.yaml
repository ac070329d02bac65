version: v2
modules:
  - path: .
    excludes: [codec]
lint:
  use: [STANDARD, COMMENTS]
breaking:
  use: [FILE]
  # released.binpb has no file options. Remove these exceptions when it is recorded anew.
  ignore_only:
    FILE_SAME_CSHARP_NAMESPACE: [tensorslice/v1]
    FILE_SAME_GO_PACKAGE: [tensorslice/v1]
    FILE_SAME_JAVA_MULTIPLE_FILES: [tensorslice/v1]
    FILE_SAME_JAVA_OUTER_CLASSNAME: [tensorslice/v1]
    FILE_SAME_JAVA_PACKAGE: [tensorslice/v1]

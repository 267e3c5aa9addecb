// How a kernel declares its interface. The build generates the Rust side from these declarations, so that a launch
// that disagrees with its kernel does not compile. For `KERNEL soft_max(...)` in soft_max.cl, Rust gets:
//
//   kernel::SoftMax         a field for each parameter
//   kernel::SoftMaxConsts   a field, in lower case, for each constant that the file and its headers declare
//
//   Parameter or constant          Rust
//   global const T *, ConstBytes   DeviceSpan, which the launch reads
//   global T *, Bytes              DeviceSpan, which the launch writes
//   NULLABLE before either         Option<DeviceSpan>
//   local T *                      no field: the Grid gives its size
//   uint, ulong                    u64
//   int, long, float               i32, i64, f32
//   their vectors, Strides         arrays
//   Bool, Type, Extent             bool, ggml's Type, Extent
//   typedef enum { A_X, A_Y } A;   kernel::A, with the variants X and Y
//
// The build reads the declarations once, for no format in particular, so none may depend on an `#if`.
#ifndef INTERFACE_H
#define INTERFACE_H

// OpenCL allows no `bool` as a parameter.
typedef uint Bool;

// Every kernel also has two constants that its launch's grid sets:
//   GROUP_SIZE           the work-items in a group
//   SUB_GROUP_OVERRIDE   0, or the sub-group size that the tuner has chosen in place of SUB_GROUP

#ifndef DESCRIBE

// A specialization constant, of the type uint, Bool, Type or an enum. Each set of values is compiled on its own, when
// it is first launched. The build defines NAME, as an expression of type uint that neither `#if` nor an array's size
// can use.
#define CONSTANT(type, NAME)
// A constant that only shapes the tiles, and that the tuner may therefore choose.
#define TUNED_CONSTANT(type, NAME)
// A constant that the launch's CHAINS set. No choice of tiles depends on it.
#define CHAIN_CONSTANT(type, NAME)

// A number that Rust needs too. It gets `kernel::FILE::NAME`, where FILE is the declaring file's name.
#define EXPORT(NAME, value) enum { NAME = value }
// An enum that Rust needs although no parameter or constant has it for its type.
#define EXPORT_ENUM(type)

// The kernel is built once for each of these: `float` for all types of floats, the name of a quantized format, or
// `quantized` for each file in quant/formats/. Its first WEIGHTS choose among them, or else the `format` of its
// constants.
#define FORMATS(...)
// The kernel is built for matrix units of 8 lanes and of 16.
#define BUILT_PER_MATRIX_WIDTH
// If the kernel does not build, the matrix units are turned off.
#define USES_MATRIX_UNITS

#define NULLABLE
// Parameters that belong together. Rust gets one field, `name`, of the struct `kernel::Struct`. In that, the parameter
// `name_strides` is `strides`, and `name` itself is `data`.
#define GROUP(Struct, name, ...) __VA_ARGS__

#else

// The marks that build/interface.rs looks for.
// clang-format off
#define CONSTANT(type, NAME) @constant(fixed, type, NAME)
#define TUNED_CONSTANT(type, NAME) @constant(tuned, type, NAME)
#define CHAIN_CONSTANT(type, NAME) @constant(chain, type, NAME)
#define EXPORT(NAME, value) @export(__FILE__, NAME, value)
#define EXPORT_ENUM(type) @export_enum(type)
#define FORMATS(...) @formats(__VA_ARGS__)
#define BUILT_PER_MATRIX_WIDTH @built_per_matrix_width
#define USES_MATRIX_UNITS @uses_matrix_units
#define NULLABLE @nullable
#define GROUP(Struct, name, ...) @group(Struct, name, __VA_ARGS__)
#define KERNEL @kernel
// clang-format on

#endif
#endif

// Adds to each row the row of `table` that its id names. An id outside the table adds nothing.
#include "constants.h"
#include "common/region.h"

KERNEL add_rows(ConstBytes source, Strides source_strides, ConstBytes restrict table, Strides table_strides, uint table_rows,
                ConstBytes restrict ids, Strides id_strides, Bytes target, Strides target_strides, REGION) {
    COORDINATES_OR_RETURN(at);
    const uint id = *(global const uint *)(ids + at.y * id_strides.x + at.z * id_strides.y);
    float4 values = load_vector(source + element_offset(at, source_strides), TYPE_F32, SOURCE_WIDE);
    if (id < table_rows) values += load_vector(table + at.x * table_strides.x + id * table_strides.y, TYPE_F32, SOURCE_WIDE);
    store_vector(target + element_offset(at, target_strides), TYPE_F32, SOURCE_WIDE, values);
}

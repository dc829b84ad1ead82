/* For the static runtime. Once unused functions are gone, a section for each of the others only takes room. */
SECTIONS {
  .text 0 : { *(.text .text.*) }
  .gcc_except_table 0 : { *(.gcc_except_table .gcc_except_table.*) }
  .data.rel.ro 0 : { *(.data.rel.ro .data.rel.ro.*) }
  .eh_frame 0 : { KEEP(*(.eh_frame)) }
  .init_array 0 : { KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*))) KEEP(*(.init_array)) }
}

//! A slab that grows a page at a time. One that doubles would briefly hold a large index twice, and
//! leave the allocator with the old copies.

const PAGE: usize = 4096;

pub(super) struct Pages<T> {
    pages: Vec<Vec<Option<T>>>,
    spare: Vec<u32>,
    len: usize,
}

impl<T> Default for Pages<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), spare: Vec::new(), len: 0 }
    }
}

impl<T> Pages<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn insert(&mut self, value: T) -> u32 {
        let id = self.spare.pop().unwrap_or_else(|| {
            if self.len.is_multiple_of(PAGE) {
                self.pages.push(Vec::new());
            }
            self.pages[self.len / PAGE].push(None);
            self.len as u32
        });
        *self.place(id) = Some(value);
        self.len += 1;
        id
    }

    pub fn remove(&mut self, id: u32) -> T {
        self.len -= 1;
        self.spare.push(id);
        self.place(id).take().expect("the slot is in use")
    }

    pub fn get(&self, id: u32) -> Option<&T> {
        self.pages.get(id as usize / PAGE)?.get(id as usize % PAGE)?.as_ref()
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        self.place(id).as_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(self.pages.iter().flatten()).filter_map(|(id, value)| Some((id, value.as_ref()?)))
    }

    fn place(&mut self, id: u32) -> &mut Option<T> {
        &mut self.pages[id as usize / PAGE][id as usize % PAGE]
    }
}
